"""Loops over rows, written in plain Python and compiled once they have much to do.

numba takes over a second to start, even with its own cache. So it only compiles. The machine code
is kept in the user's cache folder, and llvmlite loads it from there in some milliseconds.

A loop takes arrays, numbers, None and plain functions, and returns a whole number or nothing. It
allocates nothing, and writes its results into arrays that it is given. Compiled, it checks no
index. numpy's narrow integers overflow where numba's widen, so convert them with `np.int64`.
"""

import ctypes
import gc
import hashlib
import inspect
import os
import struct
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from threading import Lock
from types import FunctionType
from typing import Any

import numpy as np

LOAD_AFTER, COMPILE_AFTER = 80_000, 500_000
"""After how many microseconds in Python a loop's machine code is loaded, and made if need be."""

_COMPILER = Lock()
_ENTRY = "entry"
# The arrays all belong to the caller, so this one function of numba's runtime is never reached.
_NOTHING_TO_FREE = "define void @NRT_MemInfo_call_dtor(ptr %memory) { ret void }"
# numba's own calling convention: the result, the exception, and then the arguments.
_Native = ctypes.CFUNCTYPE(ctypes.c_int32, *[ctypes.c_void_p] * 5)


class Loop:
    def __init__(self, function: Callable[..., Any], microseconds: float) -> None:
        self._function, self._microseconds = function, microseconds
        self._spent: Counter[tuple[Any, ...]] = Counter()
        self._sought: set[tuple[Any, ...]] = set()
        self._offered = 0.0
        self._native: dict[tuple[Any, ...], Any] = {}

    def __call__(self, *arguments: Any, items: int | None = None) -> int:
        """Give the number of `items` where the first argument's length does not tell it."""
        if native := self._machine_code(arguments, items):
            return _call(native, arguments)
        with np.errstate(all="ignore"):
            return int(self._function(*arguments) or 0)

    def is_worth_preparing(self, items: int) -> bool:
        """Tell whether `run_if_compiled` may run it by now, before its arguments are made."""
        self._offered += items * self._microseconds
        return self._offered >= LOAD_AFTER

    def run_if_compiled(self, *arguments: Any) -> bool:
        """Run the loop unless it would run in Python, for work that numpy can also do."""
        if native := self._machine_code(arguments):
            _call(native, arguments)
        return native is not None

    def _machine_code(self, arguments: Sequence[Any], items: int | None = None) -> Any:
        kinds = tuple(map(_kind, arguments))
        self._spent[kinds] += int((items or len(arguments[0])) * self._microseconds) + 1
        if (spent := self._spent[kinds]) < LOAD_AFTER:
            return None
        if kinds not in self._native and (kinds not in self._sought or spent >= COMPILE_AFTER):
            with _COMPILER:
                if kinds not in self._native:
                    file = _file_of(self._function, kinds)
                    if (code := _read(file)) is None and spent >= COMPILE_AFTER:
                        _write(file, code := _compile(self._function, kinds))
                    if code is not None:
                        self._native[kinds] = _load(code)
                    self._sought.add(kinds)
        return self._native.get(kinds)


def loop(microseconds: float) -> Callable[[Callable[..., Any]], Loop]:
    """Declare a loop, with what each item of its first argument takes while it is not compiled.

    It may call the plain functions of its own module.

    >>> @loop(microseconds=0.2)
    ... def count_above(values, limit):
    ...     count = 0
    ...     for value in values:
    ...         count += value > limit
    ...     return count
    >>> count_above(np.array([0.1, 0.6, 0.9]), 0.5)
    2
    """
    return lambda function: Loop(function, microseconds)


def _kind(argument: Any) -> Any:
    if isinstance(argument, np.ndarray):
        return argument.dtype.name, argument.ndim
    if argument is None or callable(argument):
        return argument
    return "float" if isinstance(argument, float | np.floating) else "int"


def _call(native: Any, arguments: Sequence[Any]) -> int:
    """Pass all arguments in one list of words: of an array its address, and then its shape."""
    words: list[int] = []
    held = []
    for argument in arguments:
        if isinstance(argument, np.ndarray):
            held.append(array := np.require(argument, requirements=("C", "A")))
            words += [array.ctypes.data, *array.shape]
        elif isinstance(argument, float | np.floating):
            words += struct.unpack("q", struct.pack("d", argument))
        elif argument is not None and not callable(argument):
            words.append(int(argument))
    packed = (ctypes.c_int64 * len(words))(*words)
    result, exception = ctypes.c_int64(), ctypes.c_void_p()
    # ctypes lets other threads run meanwhile.
    if native(ctypes.byref(result), ctypes.byref(exception), packed, packed, packed):
        raise RuntimeError("a compiled loop raised an exception")
    return result.value


@contextmanager
def _without_collecting() -> Iterator[None]:
    """The compiler makes so many objects that collecting garbage takes a quarter of its time."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()


@_without_collecting()
def _compile(function: Callable[..., Any], kinds: Sequence[Any]) -> bytes:
    import llvmlite.binding as llvm
    import numba

    # Without numba's runtime, the code needs nothing but itself.
    options: dict[str, Any] = {"error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}
    options["no_cpython_wrapper"] = True

    def jitted(plain: Any, **more: Any) -> Any:
        names = dict(plain.__globals__)
        for name in plain.__code__.co_names:
            if isinstance(names.get(name), FunctionType):
                names[name] = jitted(names[name], forceinline=True)
        return numba.njit(**options, **more)(FunctionType(plain.__code__, names))

    # Inlined by numba, the loop is optimised once, and not again with its caller.
    names = {"np": np, "carray": numba.carray, "function": jitted(function, inline="always")}
    arguments, at = [], 0
    for kind in kinds:
        if isinstance(kind, tuple):
            shape = "".join(f"ints[{at + 1 + axis}], " for axis in range(kind[1]))
            names[f"type{at}"] = np.dtype(kind[0]).type
            arguments.append(f"carray(addresses[{at}], ({shape}), type{at})")
            at += 1 + kind[1]
        elif isinstance(kind, str):
            arguments.append(f"{kind}s[{at}]")
            at += 1
        elif kind is None:
            arguments.append("None")
        else:
            arguments.append(f"given{len(arguments)}")
            names[arguments[-1]] = jitted(kind, forceinline=True)
    names["whole"] = numba.njit(**options)(lambda result: 0 if result is None else result)
    source = f"lambda addresses, ints, floats: whole(function({', '.join(arguments)}))"
    words = [numba.types.CPointer(of) for of in (numba.types.voidptr, numba.int64, numba.float64)]
    options["_nrt"] = True
    entry: Any = numba.njit(numba.int64(*words), **options)(eval(source, names))
    module = llvm.parse_assembly(entry.inspect_llvm(entry.signatures[0]))
    module.link_in(llvm.parse_assembly(_NOTHING_TO_FREE))
    module.get_function(entry.overloads[entry.signatures[0]].fndesc.mangled_name).name = _ENTRY
    for needed in module.functions:
        if needed.is_declaration and not needed.name.startswith("llvm."):
            raise TypeError(f"the loop {function.__name__} needs {needed.name} of numba's runtime")
    return bytes(_machine().emit_object(module))


def _load(code: bytes) -> Any:
    import llvmlite.binding as llvm

    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), _machine())
    engine.add_object_file(llvm.ObjectFileRef.from_data(code))
    engine.finalize_object()
    native: Any = _Native(engine.get_function_address(_ENTRY))
    # The code lives as long as its engine.
    native.engine = engine
    return native


def _machine() -> Any:
    import llvmlite.binding as llvm

    _, triple, cpu, features = _processor()
    target = llvm.Target.from_triple(triple)
    return target.create_target_machine(cpu, features, opt=3, codemodel="jitdefault", jit=True)


@cache
def _processor() -> tuple[str, ...]:
    import llvmlite
    import llvmlite.binding as llvm

    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    host = llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten()
    return llvmlite.__version__, llvm.get_process_triple(), *host


def _file_of(function: Callable[..., Any], kinds: Sequence[Any]) -> Path:
    """Name the file by all that the code depends on."""
    functions = [loop, function, *filter(callable, kinds)]
    sources = [Path(inspect.getfile(plain)).read_bytes() for plain in functions]
    names = [getattr(kind, "__qualname__", kind) for kind in kinds]
    digest = hashlib.sha256(repr([sources, names, _processor()]).encode()).hexdigest()[:24]
    home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    return Path(home, "pr-metrics", "loops", f"{function.__name__.strip('_')}-{digest}")


def _read(file: Path) -> bytes | None:
    """Return the code, unless it is damaged or another user could have written it."""
    with suppress(OSError), open(file, "rb") as opened:
        status, checksum, code = os.fstat(opened.fileno()), opened.read(32), opened.read()
        is_own = os.name != "posix" or (status.st_uid == os.getuid() and not status.st_mode & 0o22)
        if is_own and checksum == hashlib.sha256(code).digest():
            return code
    return None


def _write(file: Path, code: bytes) -> None:
    """Where the folder cannot be written, each large run compiles anew."""
    with suppress(OSError):
        if file.is_absolute():
            file.parent.mkdir(0o700, parents=True, exist_ok=True)
            file.touch(0o600)
            file.write_bytes(hashlib.sha256(code).digest() + code)
