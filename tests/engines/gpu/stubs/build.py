"""Builds the stub libraries. Its argument is the folder of CUDA's headers.

A function that the provider needs and the sources here lack does nothing and succeeds. If it would
have launched a kernel, it logs one.
"""

import re
import subprocess
import sys
from pathlib import Path

from tests.engines.gpu.stubs import LIBRARIES, PACKAGES

SOURCES = Path(__file__).parent
RUNTIME = "libcudart.so.13"
PREFIXES = {  # the first that fits
    RUNTIME: ("cuda", "__cuda"),
    "libcudnn.so.9": "cudnn",
    "libcublasLt.so.13": "cublasLt",
    "libcublas.so.13": "cublas",
    "libcurand.so.10": "curand",
    "libcuda.so.1": "cu",
}
LAUNCHES = re.compile(r"cublas(Gemm|[SD]ge)|cudnn(BackendExecute|(Reduce|Add)Tensor|\w+Forward$)")
# The C++ library's, beyond the provider's.
ALSO_NEEDED = {"cudaGraphInstantiateWithFlags"}


def needed_functions():
    """It links to some, and looks cuDNN's up by name."""
    provider = PACKAGES / "onnxruntime" / "capi" / "libonnxruntime_providers_cuda.so"
    linked = subprocess.check_output(["nm", "--dynamic", "--undefined-only", provider], text=True)
    looked_up = re.findall(rb"(?<=\0)cudnn[A-Z]\w+(?=\0)", provider.read_bytes())
    return {*re.findall(r" U (_*cu\w+)", linked), *map(bytes.decode, looked_up), *ALSO_NEEDED}


def stand_in(name):
    body = f'stub_log("kernel", handle->stream, "{name}");' * bool(LAUNCHES.match(name))
    return f'extern "C" [[gnu::weak]] int {name}(StubHandle* handle) {{ {body} return 0; }}\n'


def build(headers):
    LIBRARIES.mkdir(parents=True, exist_ok=True)
    left = needed_functions()
    for library, prefix in PREFIXES.items():
        names = {name for name in left if name.startswith(prefix)}
        left -= names
        (rest := LIBRARIES / "rest.cpp").write_text(
            '#include "log.h"\n' + "".join(map(stand_in, sorted(names)))
        )
        (version := LIBRARIES / "version.map").write_text(f"{library} {{ global: *; }};")
        own = [SOURCES / "runtime.cpp"]
        if library != RUNTIME:
            own = [SOURCES / "handles.cpp", LIBRARIES / RUNTIME]
        options = f"-std=c++17 -shared -fPIC -Wl,-soname,{library},--version-script={version}"
        command = "g++", *options.split(), f"-I{headers}", f"-I{SOURCES}", rest, *own
        subprocess.run([*command, "-o", LIBRARIES / library], check=True)
    # For a C++ program, which then runs on the same ONNX Runtime.
    for library in (PACKAGES / "onnxruntime" / "capi").glob("libonnxruntime*.so*"):
        link = LIBRARIES / re.sub(r"(\.so\.1)\..*", r"\1", library.name)
        link.unlink(missing_ok=True)
        link.symlink_to(library)


if __name__ == "__main__":
    build(sys.argv[1])
