"""A loaded thinker."""

import contextlib
import hashlib
import math
import weakref

from talkport.engines.bundle import ThinkerBundle
from talkport.engines.manifest import Filters
from talkport.runtime.chat.messages import Find, read_messages, read_stops
from talkport.runtime.chat.parser import THINK_END, ReplyRules
from talkport.runtime.chat.prompter import Prompter, check_libraries
from talkport.runtime.chat.reply import chat_prompt
from talkport.runtime.chat.request import TextRequest
from talkport.runtime.chat.speaker import Speaker
from talkport.runtime.chat.stream import Chat
from talkport.runtime.chat.tools import read_tools
from talkport.runtime.chat.worker import ThinkerWorker
from talkport.runtime.checks.self_check import open_checked_engine
from talkport.runtime.generation.sampling import (
    check_top_k,
    choose_filters,
    choose_seed,
    derived_seed,
)
from talkport.runtime.model import Model
from talkport.runtime.options import Sampling, SpeechOptions, StreamOptions
from talkport.runtime.pipeline import Pipeline
from talkport.runtime.text.checks import check_text
from talkport.validation import check_count
from talkport.warnings import ignore

_UNFILTERED = Filters(temperature=1, top_k=0, top_p=1)
_SPEECH_ONLY = "repetition_penalty", "predictor_temperature", "predictor_top_k", "predictor_top_p"


class Thinker:
    """Its worker runs until it is closed or dropped. `voice` speaks its replies."""

    def __init__(
        self,
        bundle: ThinkerBundle,
        voice: Model | None,
        threads: int | None,
        device: int | None,
        max_queue: int,
    ) -> None:
        self.manifest, self._voice = bundle.manifest, voice
        with contextlib.ExitStack() as on_failure:
            with bundle.reading():
                self.prompter = Prompter(bundle)
                self.engine = open_checked_engine(bundle, threads, device)
                on_failure.callback(self.engine.close)
            turns = voice.worker.turns if voice else None
            self.worker = ThinkerWorker(self.engine, self.prompter, max_queue, turns)
            on_failure.pop_all()
        self.worker.start()
        self.close = weakref.finalize(self, _close, self.worker, self.prompter)

    def chat(
        self,
        messages: object,
        options: SpeechOptions,
        *,
        speech: bool,
        audio_in_video: bool,
        max_tokens: int | None,
        find: Find,
        tools: object,
        tool_choice: object,
        parallel_tool_calls: bool,
        stop: object,
        prompt_cache_key: object,
    ) -> Chat:
        """Of `options`, the sampling is for the text. The speech shares its seed and `greedy`."""
        check_libraries()
        check_count("max_tokens", max_tokens, 1)
        offered = read_tools(tools, tool_choice)
        functions = {tool["function"]["name"] for tool in offered}
        stops = read_stops(stop)
        scope = hashlib.sha256(
            check_text(prompt_cache_key or "", "prompt_cache_key").encode()
        ).digest()
        sampling = options.sampling or Sampling()
        filters, seed = self._choose_filters(sampling), choose_seed(sampling)
        if voice := self._voice if speech else None:
            voice.prompts.choose_speaker(options.speaker)  # before any media are decoded
        elif options.speaker is not None:
            ignore("This reply is not spoken", "the speaker", "speaker")
        conversation = self.prompter.conversation(
            read_messages(messages), find, audio_in_video=audio_in_video, tools=offered, scope=scope
        )
        reply_start, begun = self.prompter.reply_start(conversation.tokens)
        rules = ReplyRules(
            stops, functions, parallel_tool_calls, "" if THINK_END in begun else begun
        )
        request = TextRequest(
            self.manifest, conversation, filters, derived_seed(seed, 1, 0), max_tokens, scope
        )
        spoken = StreamOptions(
            sampling=Sampling(seed=seed, greedy=sampling.greedy),
            max_frames=options.max_frames,
            text_timeout=math.inf,
            raw=True,
        )
        speaker = None
        if voice:
            prompt = chat_prompt(voice, request, reply_start, options.speaker)
            speaker = Speaker(Pipeline(voice, None, spoken, reply=prompt), self.prompter.encode)
        # The bound method keeps this model alive for as long as the chat is.
        return Chat(request, self.worker.submit, self._spell, speaker, rules)

    def _spell(self, token: int) -> bytes:
        return self.prompter.spell(token)

    def _choose_filters(self, sampling: Sampling) -> Filters:
        check_top_k(sampling, self.manifest.limits.max_top_k)
        if unused := [name for name in _SPEECH_ONLY if getattr(sampling, name) is not None]:
            ignore(f"A chat has no use for {', '.join(unused)}", "that", *unused)
        default = self.manifest.sampling
        if sampling.greedy:
            return Filters(temperature=0, top_k=1, top_p=1)
        # A model that is greedy by default samples once any filter is given.
        given = any(getattr(sampling, name) is not None for name in Filters.__struct_fields__)
        return choose_filters(
            sampling, "", _UNFILTERED if given and not default.temperature else default
        )


def _close(worker: ThinkerWorker, prompter: Prompter) -> None:
    worker.stop()
    prompter.table.close()
