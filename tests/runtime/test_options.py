"""An option that is declared in options.py reaches the command and both servers."""

import subprocess
import sys

from talkport import Sampling
from talkport.runtime.options import REMOTE_OPTIONS, SpeechOptions

ADDS_AN_OPTION = """
from talkport.runtime import options
options.OPTIONS["min_p"] = options.REMOTE_OPTIONS["min_p"] = options.Option(float, "", None, None)
from talkport.cli.tts_run import tts_run
from talkport.runtime.serving.http.fields import SpeechRequest
from talkport.runtime.serving.triton.config import INPUTS
print(tts_run.make_context("tts-run", ["--min-p", "0.5"]).params["min_p"])
print(SpeechRequest(input="Hi.", min_p=0.25).options()["min_p"], INPUTS["min_p"])
"""


def test_the_front_ends_need_no_change_for_a_new_option():
    printed = subprocess.check_output([sys.executable, "-c", ADDS_AN_OPTION], text=True)
    assert printed.split() == ["0.5", "0.25", "FP32"]


def test_no_server_is_offered_a_path():
    assert not {"voice", "ref_audio", "ref_text"} & REMOTE_OPTIONS.keys()


def test_flat_options_leave_out_defaults_but_not_zeros():
    given = {"seed": 0, "speaker": "", "raw": True}
    options = SpeechOptions.from_flat(given | {"greedy": False, "language": None})
    assert options == SpeechOptions(speaker="", raw=True, sampling=Sampling(seed=0))
    assert options.to_flat() == given
