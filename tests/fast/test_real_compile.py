"""`compile=True` on torch's default backend, which builds C++ kernels."""

import os
import shutil

import pytest
import torch
from support import assert_same_fit, regressor, values

X, Y = values(64)  # 48 to train on, so that all batches have one shape
#: Only the set-up is cut short: the trial of each instruction set, a header and a pool of workers.
QUICK_START = {"cpp.vec_isa_ok": True, "cpp_cache_precompile_headers": False, "compile_threads": 1}


@pytest.mark.skipif(not shutil.which(os.environ.get("CXX", "g++")), reason="needs a C++ compiler")
@pytest.mark.filterwarnings("ignore::DeprecationWarning:torch")
def test_the_default_backend_gives_the_same_fit_within_rounding(tmp_path, monkeypatch):
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path))
    from torch._inductor import config

    known = config.get_config_copy()
    torch.compiler.reset()
    with config.patch({name: value for name, value in QUICK_START.items() if name in known}):
        compiled = regressor(compile=True).fit(X, Y)
    assert list(tmp_path.rglob("*.so")), "no kernel was built"
    assert_same_fit(compiled, regressor().fit(X, Y), rtol=1e-4, atol=1e-5)
