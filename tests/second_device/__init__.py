"""A second device for machines with no GPU. It is a stand-in: a run on it is not a run on a GPU.

It keeps its numbers in host memory and computes with the CPU's kernels. Like a GPU, it

- refuses to mix its tensors with the CPU's, and refuses `.numpy()`;
- runs backward and its hooks on a thread of its own;
- has its own random stream, and CUDA's autocast lists;
- counts each time that the host waits for it.

It has no CUDA kernels, streams, memory limits or timing, and its attention can be differentiated twice.
It has no sparse tensors. Lightning, Transformers and PEFT are patched to accept it.

`sim.py` adds it to PyTorch, for good, so only a process of its own may import that: a lesson's kernel, or
`pytest -p second_device.plugin`.
"""

import hashlib
import os
import subprocess
import sys
from pathlib import Path

import torch
from filelock import FileLock


def build() -> Path:
    """Compile the back end, once for each torch. The library is kept in the environment."""
    source, root = Path(__file__).with_name("backend.cpp"), Path(torch.__file__).parent
    key = hashlib.sha256(source.read_bytes() + f"{root} {torch.__version__}".encode()).hexdigest()[:12]
    library = Path(sys.prefix, f"second-device-{key}.so")
    with FileLock(f"{library}.lock"):
        if not library.exists():
            part = f"{library}.part"
            flags = ["-std=c++20", "-O0", "-shared", "-fPIC", f"-I{root}/include", f"-L{root}/lib"]
            flags += [f"-Wl,-rpath,{root}/lib", "-lc10", "-ltorch_cpu"]
            subprocess.run(["g++", source, *flags, "-o", part], check=True)
            os.replace(part, library)
    return library
