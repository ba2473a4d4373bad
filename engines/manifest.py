"""The schema of `manifest.json`: the contract between the exporter and every runtime.

docs/formats.md explains the format. Released bundles must keep opening, so a new field needs a
default. A change that an older reader would misread, or take for damage, raises FORMAT_VERSION.
"""

import enum
import math
from typing import Annotated, Any, ClassVar, Literal

from msgspec import UNSET, Meta, Struct, UnsetType, field
from msgspec.structs import replace

FORMAT = "talkport-bundle"
# 2 adds the paged KV cache, 3 the thinker, and 4 int6, int16 and "span". A new operator raises it.
FORMAT_VERSION = 4
MANIFEST_FILE = "manifest.json"
# It rises whenever the exporter's graphs or tokens change, so that the cache can tell old ones.
EXPORT_REVISION = 5
STAGES = "talker", "predictor", "codec"  # in the order in which they run
ENCODERS = "audio", "vision"  # a thinker's graphs that keep nothing between calls
THINKER_FOLDER = "thinker"  # of a bundle that also speaks

Count = Annotated[int, Meta(gt=0)]
Index = Annotated[int, Meta(ge=0)]
Spelling = Annotated[str, Meta(min_length=1)]
# A name inside the bundle's folder, never a path out of it.
FileName = Annotated[str, Meta(pattern=r"^\w[\w.-]*$")]
# "batch" counts rows. "length" counts tokens in the talker, frames in the codec, and samples in the
# encoder, which alone gives a number of "frames". "pages" counts those of a GPU's KV cache that a
# call is bound to, and "span" those that each of its rows attends to.
# In a thinker's encoders, "length" counts tokens, and "batch" chunks of mel frames.
Axis = Count | Literal["batch", "length", "frames", "pages", "span"]
Layout = Literal["whole", "streamed"]
DType = Literal["float32", "float16", "bfloat16", "int32"]
Precision = Literal["int8", "int6", "int4", "fp32", "fp16", "bf16", "fp8"]
PredictorForm = Literal["frame", "step"]
Target = Literal["cpu", "cuda", "tensorrt"]


class Role(enum.StrEnum):
    """Who touches a tensor's buffer, and how long its contents matter."""

    HOST = "host"  # written by the host before a call, or read by it afterwards
    LINK = "link"  # passed between the graphs of one call; the host reads it only to compare
    STATE = "state"  # belongs to a row; zero when a request starts
    CACHE = "cache"  # belongs to a row; slots from the row's position on are ignored

    @property
    def per_row(self) -> bool:
        return self in (Role.STATE, Role.CACHE)


class Status(enum.IntEnum):
    """What the talker and the predictor report for each row."""

    RUNNING = 0
    STOPPED = 1
    NOT_FINITE = 2


class TensorSpec(Struct, frozen=True, omit_defaults=True):
    name: str
    dtype: DType
    shape: tuple[Axis, ...]
    role: Role
    feeds: str | None = None  # outputs only: the input, of another name, that this one becomes

    @property
    def buffer(self) -> str:
        """Tensors with the same buffer name share memory, in one graph or across graphs."""
        return self.feeds or self.name

    @property
    def axes(self) -> set[str]:
        """Those that vary."""
        return {axis for axis in self.shape if isinstance(axis, str)}

    def sized(self, batch: int, length: int, pages: int = 1, span: int = 1) -> tuple[int, ...]:
        sizes = {"batch": batch, "length": length, "pages": pages, "span": span}
        return tuple(sizes[axis] if isinstance(axis, str) else axis for axis in self.shape)

    def bytes(self, *sizes: int) -> int:
        return math.prod(self.sized(*sizes)) * (2 if self.dtype.endswith("16") else 4)


class Profile(Struct, frozen=True):
    """The sizes that one set of TensorRT kernels serves: least, tuned for, and most."""

    batch: tuple[Count, Count, Count]
    length: tuple[Count, Count, Count] = (1, 1, 1)
    # These are left out where a graph lacks them, as engines' digests cover them.
    pages: tuple[Count, Count, Count] | UnsetType = UNSET
    span: tuple[Count, Count, Count] | UnsetType = UNSET

    @property
    def axes(self) -> list[tuple[int, int, int]]:
        return [self.batch, self.length, self.pages or (1, 1, 1), self.span or (1, 1, 1)]

    def admits(self, batch: int, length: int, pages: int = 1, span: int = 1) -> bool:
        sizes = zip((batch, length, pages, span), self.axes, strict=True)
        return all(least <= size <= most for size, (least, _, most) in sizes)


class GraphSpec(Struct, frozen=True):
    file: FileName
    inputs: tuple[TensorSpec, ...]
    outputs: tuple[TensorSpec, ...]
    repeats: Count = 1  # launches in one call
    profiles: tuple[Profile, ...] = ()  # for the target "tensorrt", and for a thinker's encoders
    tf32: bool = False  # whether a GPU may round the operands of its float32 products to 10 bits
    unfused_file: FileName | None = None  # the same graph, with its attention written out

    @property
    def fallback(self) -> "GraphSpec":
        """The graph without fused attention and TF32. If it has neither, an equal one."""
        return replace(self, file=self.unfused_file or self.file, unfused_file=None, tf32=False)

    @property
    def shortcut(self) -> str:
        """What the fallback graph does without."""
        return "TF32" if self.tf32 else "fused attention"

    @property
    def largest(self) -> tuple[int, int]:
        """The batch and the length that an encoder takes at most."""
        return self.profiles[-1].batch[2], self.profiles[-1].length[2]

    @property
    def axes(self) -> set[str]:
        return {axis for spec in self.inputs for axis in spec.axes}

    @property
    def tensors(self) -> tuple[TensorSpec, ...]:
        return self.inputs + self.outputs

    @property
    def state(self) -> tuple[TensorSpec, ...]:
        return tuple(spec for spec in self.inputs if spec.role is Role.STATE)

    @property
    def cache(self) -> tuple[TensorSpec, ...]:
        return tuple(spec for spec in self.inputs if spec.role is Role.CACHE)


class Limits(Struct, frozen=True):
    max_batch: Count
    context: Count  # prompt tokens plus frames
    max_prefill: Count  # tokens in one talker call
    max_chunk: Count  # frames in one codec call
    max_top_k: Count


class GpuLimits(Struct, frozen=True):
    page_slots: Count  # in a page of the KV cache
    pages: Count  # that all requests in progress share
    prefill_rows: Count  # in one call
    codec_rows: Count

    def pages_for(self, slots: int) -> int:
        return -(-slots // self.page_slots)


class AudioFormat(Struct, frozen=True):
    sample_rate: Count
    frame_samples: Count
    code_counts: tuple[Count, ...]  # how many codes the codec knows in each codebook
    code_delays: tuple[Index, ...]  # code k of frame t is sampled at step t + code_delays[k]
    delay_samples: Index = 0  # the codec's first samples, which come before the audio
    lookahead_frames: Index = 0  # frames of padding that flush the codec at the end

    @property
    def codebooks(self) -> int:
        return len(self.code_counts)

    @property
    def lead_steps(self) -> int:
        """The steps before the one that completes the first frame."""
        return max(self.code_delays)

    @property
    def frame_seconds(self) -> float:
        return self.frame_samples / self.sample_rate


class Filters(Struct, frozen=True):
    """How one stage samples a code. A top_k of 0 is no limit; a temperature of 0 is an arg-max."""

    temperature: Annotated[float, Meta(ge=0)]
    top_k: Index
    top_p: Annotated[float, Meta(gt=0, le=1)]


class SamplingDefaults(Struct, frozen=True):
    talker: Filters
    predictor: Filters | None = None  # None: whatever the talker's are in a request
    repetition_penalty: Annotated[float, Meta(gt=0)] = 1.0


class DemoVoice(Struct, frozen=True):
    """A model that was trained on short runs of a few words."""

    words: tuple[str, ...]
    max_words: Count


class Voices(Struct, frozen=True):
    speakers: tuple[str, ...] = ()
    default_speaker: str | None = None
    languages: tuple[str, ...] = ("auto",)
    instructions: bool = False
    # The first is the default. "whole" puts all the text before the first frame, and "streamed"
    # feeds a token with each frame.
    layouts: tuple[Layout, ...] = ("whole",)
    demo_voice: DemoVoice | None = field(default=None, name="test_voice")


class Cloning(Struct, frozen=True):
    """What turns a clip into a voice. It runs on the CPU, whatever the target."""

    encoder: GraphSpec
    sample_rate: Count
    max_samples: Count

    @property
    def has_speaker_vector(self) -> bool:
        """Such a model needs a voice but no transcript, and its codec continues the clip too."""
        return any(spec.name == "speaker" for spec in self.encoder.outputs)


class TextFiles(Struct, frozen=True):
    tokenizer: FileName
    table: FileName  # .npy [text vocabulary, talker width]
    bridge: FileName | None = None  # .npz: from a thinker's hidden states to the talker's width
    packed_tokenizer: FileName | None = None  # the same tokenizer, in a form that loads at once


class Source(Struct, frozen=True):
    name: str
    revision: str | None
    license: str
    lora: str | UnsetType = UNSET  # the name of the folder that --lora gave
    codec: str | UnsetType = UNSET  # NAME@COMMIT, if it came from another repository on the hub


class FileRecord(Struct, frozen=True):
    size: int
    sha256: str
    samples_sha256: str  # of evenly spaced blocks, which is quick to check


class BaseManifest(Struct, frozen=True, kw_only=True):
    """What an engine needs, whether its graphs speak or think."""

    prefix_contexts: ClassVar[int] = 1

    format: str = FORMAT
    format_version: int = FORMAT_VERSION
    talkport_version: str
    family: str
    fingerprint: str  # of a few weights, for voice files to be checked against
    weights_sha256: str = ""  # of all the weights, whatever the precision; older bundles have none
    source: Source
    target: Target
    precision: Precision
    limits: Limits
    graphs: dict[str, GraphSpec]
    files: dict[FileName, FileRecord]
    self_check: FileName | None = None  # for GPU targets: known inputs and their results
    kernels: Index = 0  # not 0 if its graphs use the operators in kernels/
    export_revision: Index = 0
    gpu: GpuLimits | None = None  # for a paged KV cache
    # The text tokens that each of these spellings stands for, wherever a text has it.
    tags: dict[Spelling, tuple[Index, ...]] | UnsetType = UNSET
    structure_sha256: str = ""  # set when the manifest is written

    @property
    def identity(self) -> tuple[str, list[str]]:
        """The digests of this export's structure and of its files."""
        return self.structure_sha256, sorted(file.sha256 for file in self.files.values())

    @property
    def gpu_limits(self) -> GpuLimits:
        """A cache that is not paged is as if each row had one page, as long as the context."""
        rows = self.limits.max_batch
        return self.gpu or GpuLimits(self.limits.context, rows, prefill_rows=1, codec_rows=rows)

    @property
    def has_spans(self) -> bool:
        """Before format 4, a row attended to all the pages that a call was bound to."""
        return any("span" in graph.axes for graph in self.graphs.values())

    @property
    def frame_graphs(self) -> tuple[str, ...]:
        """The graphs that one step runs, in order."""
        return tuple(name for name in self.graphs if name not in ("codec", *ENCODERS))

    @property
    def cache(self) -> tuple[TensorSpec, ...]:
        return tuple(spec for graph in self.graphs.values() for spec in graph.cache)

    @property
    def prefix_slots(self) -> int:
        """The KV cache that is set aside for prompts which may come again."""
        return self.prefix_contexts * self.limits.context


class Manifest(BaseManifest, frozen=True, kw_only=True):
    """Of a bundle that speaks."""

    predictor_form: PredictorForm
    audio: AudioFormat
    sampling: SamplingDefaults
    voices: Voices
    text: TextFiles
    prompt: dict[str, Any]  # read by the family's prompt builder
    cloning: Cloning | None = None
    thinker: str | UnsetType = UNSET  # the fingerprint of the bundle in THINKER_FOLDER
    thinker_weights_sha256: str = ""  # and its weights_sha256


class ThinkerIds(Struct, frozen=True):
    """The control tokens that stand for media, or that end a reply."""

    audio: Index
    audio_start: Index
    audio_end: Index
    image: Index
    video: Index
    stops: tuple[Index, ...]


class MediaFormat(Struct, frozen=True):
    """How sound and pictures are cut up for the encoders."""

    sample_rate: Count
    fft_size: Count
    hop: Count  # samples from one mel frame to the next
    patch_size: Count  # pixels along a side; a token is 2 x 2 patches, in 2 frames
    pixel_mean: tuple[float, float, float]
    pixel_deviation: tuple[float, float, float]
    positions_per_second: Count


class ThinkerManifest(BaseManifest, frozen=True, kw_only=True):
    """Of a bundle that reads a conversation and writes the reply."""

    prefix_contexts: ClassVar[int] = 2

    kind: Literal["thinker"] = "thinker"
    sampling: Filters
    text: TextFiles
    # .npz: the bytes of each token, the mel filters, the chat template and its control tokens
    chat: FileName
    ids: ThinkerIds
    media: MediaFormat
