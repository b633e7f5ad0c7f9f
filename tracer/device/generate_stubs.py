"""Writes a weak definition of every entry point that NVIDIA's headers declare.

A modelled entry point overrides its stub at link time. The rest report their name and fail, so a
call never reaches a library that would look for a GPU, or that would be handed one of our handles.

Usage: generate_stubs.py OUTPUT.c INCLUDE_FOLDER...
"""

import re
import sys
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Api:
    """One library's entry points."""

    headers: str  # a glob
    status: str  # the type that they return
    not_supported: int
    needing: str = ""  # only those with this among their parameters; the rest need no GPU
    left_to_library: str = "$^"
    launches: str = "$^"  # entry points that do nothing but launch on their handle's stream
    launcher: str = ""
    hints: str = "$^"  # entry points that succeed, since all they change is how a GPU would work
    queries: str = "$^"  # entry points that say how large a workspace is


SOLVERS = "geqrf|gesvdj?|getr[fs]|potr[fs]|sytr[fs]|geev|(sy|he)ev[dj]?|(or|un)[gm]qr"

# A user object is never destroyed, so what it holds lasts as long as any graph could use it.
HINTS = (
    r"cu(da)?(Mem(PrefetchAsync|Advise)|UserObjectRe(tain|lease)|GraphRe(tain|lease)UserObject)"
    r"(_v2)?"
)

APIS = (
    Api(
        "cuda_runtime_api.h",
        "cudaError_t",
        801,
        left_to_library="cudaRuntimeGetVersion",
        hints=HINTS,
    ),
    Api("cuda.h", "CUresult", 801, hints=HINTS),
    Api("nvml.h", "nvmlReturn_t", 3),
    Api(
        "cublas_api.h",
        "cublasStatus_t",
        15,
        needing="cublasHandle_t",
        launches=r"cublas([SDCZH](gemm|gemv|dot[cu]?|trsm|(getr[fs]|geqrf|gels)Batched)|Gemm|Dot)\w*",
        launcher="vramcast_cublas_launch",
    ),
    Api("cublasLt.h", "cublasStatus_t", 15, needing="cublasLtHandle_t"),
    Api(
        "cudnn*.h",
        "cudnnStatus_t",
        3000,
        needing="cudnnHandle_t",
        launches=r"cudnn((BatchNormalization|Pooling|RNN)(For|Back)ward|SpatialTf|CTCLoss)\w*",
        launcher="vramcast_cudnn_launch",
    ),
    Api("cupti*.h", "CUptiResult", 15),
    Api("cufft*.h", "cufftResult", 16, needing="cufftHandle"),
    Api(
        "cusolverDn.h",
        "cusolverStatus_t",
        9,
        needing="cusolverDnHandle_t",
        launches=rf"cusolverDn[SDCZX]({SOLVERS})(Batched|aStridedBatched)?",
        launcher="vramcast_cusolver_launch",
        queries=rf"cusolverDn[SDCZX]({SOLVERS})(Batched|aStridedBatched)?_bufferSize",
    ),
    Api(
        "cusparse.h",
        "cusparseStatus_t",
        10,
        needing="cusparseHandle_t",
        launches=r"cusparse(SpM[MV]|SDDMM(_preprocess)?|Xcoo2csr|Xcsr2coo|XcoosortByRow|Xcsrsort"
        r"|CreateIdentityPermutation)",
        launcher="vramcast_cusparse_launch",
    ),
    Api("nccl.h", "ncclResult_t", 1, needing=r"ncclComm_t|void\s*\*\*"),
)

PRELUDE = """\
void vramcast_refuse(const char*);
void vramcast_set_last_error(int);
int vramcast_cublas_launch(void*, const char*);
int vramcast_cudnn_launch(void*, const char*);
int vramcast_cusolver_launch(void*, const char*);
int vramcast_cusparse_launch(void*, const char*);
long vramcast_cusolver_workspace(const char*, long, long, long, int);
#define STUB __attribute__((weak, section("vramcast_stubs"))) int
"""


def entry_points(api: Api, folders: list[Path]) -> dict[str, str]:
    """The parameters of each symbol that the headers declare, by its plain and versioned names."""
    text = "\n".join(
        header.read_text(errors="replace")
        for folder in folders
        for header in sorted(folder.glob(api.headers))
    )
    text = re.sub(r"/\*.*?\*/|//[^\n]*", " ", text, flags=re.DOTALL)
    declaration = rf"\b{api.status}\s+(?:[A-Z]+\s+)?((?:cu|nv|nccl)\w+)\s*\(([^;{{]*)\)\s*;"
    names = {
        name: parameters
        for name, parameters in re.findall(declaration, text)
        if re.search(api.needing, parameters) and not re.fullmatch(api.left_to_library, name)
    }
    if not names:
        sys.exit(f"found no entry points in {api.headers}; run `make setup`")
    renamed = re.findall(r"#\s*define\s+(\w+)\s+(?:\w+\()?(\1_v\d)\b", text)
    return names | {versioned: names[plain] for plain, versioned in renamed if plain in names}


def solver_query(name: str, parameters: str) -> str:
    """C that hands the sizes among the parameters to our rule. They all pass as integers do."""
    types = {}
    for parameter in parameters.split(","):
        is_wide = re.search(r"int64_t|size_t|long", parameter)
        pointer = "*" if "*" in parameter else ""
        types[re.findall(r"\w+", parameter)[-1]] = ("long" if is_wide else "int") + pointer

    def first(*names: str) -> str:
        return next(one for one in names if one in types or one.isdigit())

    sizes = [first("m", "n"), "n", first("batchSize", "1"), first("dataTypeA", "0")]
    result = first("lwork", "Lwork", "workspaceInBytesOnDevice")
    body = f'*{result} = vramcast_cusolver_workspace("{name}", {", ".join(sizes)});'
    if "workspaceInBytesOnHost" in types:
        body += " *workspaceInBytesOnHost = 0;"
    declared = ", ".join(f"{kind} {one}" for one, kind in types.items())
    return f"STUB {name}({declared}) {{ {body} return 0; }}"


def definition(api: Api, name: str, parameters: str) -> str:
    """C for one entry point. It may ignore its arguments, which the caller cleans up."""
    if re.fullmatch(api.queries, name):
        return solver_query(name, parameters)
    if re.fullmatch(api.launches, name):
        return f'STUB {name}(void* handle) {{ return {api.launcher}(handle, "{name}"); }}'
    if re.fullmatch(api.hints, name):
        return f"STUB {name}(void) {{ return 0; }}"
    sticky = f"vramcast_set_last_error({api.not_supported}); " if name.startswith("cuda") else ""
    return f'STUB {name}(void) {{ vramcast_refuse("{name}"); {sticky}return {api.not_supported}; }}'


def main() -> None:
    """Writes the file named on the command line."""
    output, *folders = map(Path, sys.argv[1:])
    lines = [
        definition(api, name, parameters)
        for api in APIS
        for name, parameters in sorted(entry_points(api, folders).items())
    ]
    output.write_text(PRELUDE + "\n".join(lines) + "\n")


if __name__ == "__main__":
    main()
