"""What the compiler and the loader agree on: the processor, and the start of the output."""

from functools import cache

from llvmlite import binding as llvm

# Precedes the compiler's result in its standard output, to which a `sitecustomize` may also write.
OUTPUT_MARKER = b"lcnn object code:"


@cache
def get_cpu_features() -> str:
    """Return the host's instruction set extensions, such as "+avx2,-avx512f"."""
    return llvm.get_host_cpu_features().flatten()


def describe_target() -> str:
    """Return text that differs between hosts that cannot share object code."""
    parts = llvm.get_process_triple(), llvm.get_host_cpu_name(), get_cpu_features()
    return f"{parts} {llvm.llvm_version_info}"


def create_target_machine() -> llvm.TargetMachine:
    """Return a code generator for the host, whose output an execution engine can load."""
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    target = llvm.Target.from_triple(llvm.get_process_triple())
    # LLVM's runtime linker supports one relocation model on each of these architectures.
    relocation_model = {"x86": "static", "ppc": "pic"}.get(target.name[:3], "default")
    return target.create_target_machine(
        llvm.get_host_cpu_name(), get_cpu_features(), reloc=relocation_model, jit=True
    )
