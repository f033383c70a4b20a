"""Every private name of PyTorch that softreduce relies on, so that a new release needs checking in one place."""

from collections import OrderedDict
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any, TypeVar, cast

import torch
from torch import Tensor
from torch._C import DispatchKey, _are_functorch_transforms_active, _dispatch_keys, _functorch, _is_tracing
from torch._C._functorch import is_legacy_batchedtensor, unwrap_if_dead
from torch.autograd import forward_ad
from torch.compiler import is_dynamo_compiling
from torch.nn import Module

Function = TypeVar("Function", bound=Callable[..., Any])

assert_on_device = torch._assert_async
assume = torch._check  # Tells an export that a condition on sizes holds.
below_autograd = torch._C._AutoDispatchBelowAutograd
count_dispatch_modes = torch._C._len_torch_dispatch_stack
has_bfloat16_products = torch.cpu._is_avx512_bf16_supported
is_vectorised_gradient = is_legacy_batchedtensor  # As `torch.autograd.functional` and `gradcheck` pass upstream.
jit_tracer = torch._C._get_tracing_state

# Before PyTorch 2.7, only an export sets this flag.
_export_flag = getattr(torch.compiler, "is_exporting", lambda: torch.compiler._is_compiling_flag)

compiles_tensor_attributes = torch.__version__ >= "2.10"  # Early releases cannot trace the setting of one.

# The attributes under which `torch.compile`, FSDP and checkpointing keep the module that they wrap.
COMPILED_MODULE = "_orig_mod"
WRAPPED_MODULES = ("_fsdp_wrapped_module", "_checkpoint_wrapped_module")
FSDP_MARK = "_is_fsdp_managed_module"
MEMORY_TRACKERS = "torch.distributed._tools"
REPLICATE = "_replicate_for_data_parallel"  # The method through which `DataParallel` copies a module.

_KINDS = {kind: name for name, kind in _functorch.TransformType.__members__.items()}
_KINDS_OF_HOOKS = ("_forward_pre_hooks", "_forward_hooks", "_backward_pre_hooks", "_backward_hooks")
_DENSE_KEYS = torch._C.DispatchKeySet(DispatchKey.ADInplaceOrView)
for _device in ("CPU", "CUDA"):
    for _role in ("", "Autograd", "Autocast"):
        _DENSE_KEYS = _DENSE_KEYS.add(getattr(DispatchKey, _role + _device))
_OTHER_KEYS = ~_DENSE_KEYS.raw_repr()


def linear_by_onednn(x: Tensor, weight: Tensor) -> Tensor:
    return torch.ops.mkldnn._linear_pointwise(x, weight, None, "none", [], "")


def is_dense_memory(x: Tensor) -> bool:
    """Whether the values of `x` are what its storage holds: it is no wrapper, lazy view or other layout."""
    return not _dispatch_keys(x).raw_repr() & _OTHER_KEYS


def unwrapped(x: Tensor) -> Tensor:
    """Removes one layer that stands between a tensor and its values, or returns `x` if it knows none."""
    if hasattr(x, "trigger_wait"):  # The result of a collective that is still running.
        return x.trigger_wait()
    if torch._is_functional_tensor(x):
        torch._sync(x)
        return torch._from_functional_tensor(x)
    if x._is_zerotensor():  # Autograd's gradient of 0, which has no memory.
        return torch.zeros(x.shape, dtype=x.dtype, device=x.device)
    return x.resolve_neg() if x.is_neg() else unwrap_if_dead(x)


def is_transformed() -> bool:
    """Whether `torch.func` or forward mode is at work. Kernels and custom operators would drop their tangents."""
    return _are_functorch_transforms_active() or forward_ad._current_level >= 0


def single_level_function(name: str, forward: Callable[..., Any], backward: Callable[..., Any]) -> Any:
    """Returns the `apply` of an `autograd.Function` that leaves `torch.func` to its caller."""
    methods = {"forward": forward, "backward": backward}
    methods["_compiled_autograd_key"] = torch.autograd.Function._compiled_autograd_key
    base = torch.autograd.function._SingleLevelFunction
    function: Any = type(name, (base,), {label: staticmethod(each) for label, each in methods.items()})
    return function.apply


class Transform:
    """One level of `torch.func`, whose `kind` is "Grad", "Jvp", "Vmap" or "Functionalize"."""

    def __init__(self, interpreter: Any) -> None:
        self._interpreter, self._level, self.kind = interpreter, interpreter.level(), _KINDS[interpreter.key()]

    @property
    def batch_size(self) -> int:
        return _functorch.CVmapInterpreterPtr(self._interpreter).batchSize()

    def wraps(self, x: Tensor) -> bool:
        return _functorch.maybe_get_level(x) == self._level

    def wrap(self, x: Tensor) -> Tensor:
        return _functorch._wrap_for_grad(x, self._level)

    def unwrap(self, x: Tensor) -> Tensor:
        return _functorch._unwrap_for_grad(x, self._level)

    def lift(self, x: Tensor) -> Tensor:
        return x if self.wraps(x) else self.wrap(x)

    def batch(self, x: Tensor) -> Tensor:
        return _functorch._add_batch_dim(x, 0, self._level)

    def unbatch(self, x: Tensor) -> tuple[Tensor, int | None]:
        return _functorch._unwrap_batched(x, self._level)

    def record(self, apply: Callable[..., Any], *arguments: Any) -> Any:
        """Applies an `autograd.Function` at this level alone."""
        was_allowed = _functorch.get_single_level_autograd_function_allowed()
        try:
            _functorch.set_single_level_autograd_function_allowed(True)
            return apply(*arguments)
        finally:
            _functorch.set_single_level_autograd_function_allowed(was_allowed)

    def below(self) -> Callable[[Callable[..., Any], list[Any]], Any]:
        """Returns `call(function, arguments)`, which runs outside this level, in the modes that hold now."""
        records, pushes = _modes()
        if self.kind == "Grad":
            records = records and _functorch.CGradInterpreterPtr(self._interpreter).prevGradMode()
        elif self.kind == "Jvp":
            pushes = pushes and _functorch.CJvpInterpreterPtr(self._interpreter).prevFwdGradMode()

        def call(function: Callable[..., Any], arguments: list[Any]) -> Any:
            before = _modes()
            layer = _functorch.pop_dynamic_layer_stack()
            try:
                _set_modes(records, pushes)
                return function(*arguments)
            finally:
                _set_modes(*before)
                _functorch.push_dynamic_layer_stack(layer)

        return call


def _modes() -> tuple[bool, bool]:
    return torch.is_grad_enabled(), torch._C._is_fwd_grad_enabled()


def _set_modes(records: bool, pushes: bool) -> None:
    torch._C._set_grad_enabled(records)
    torch._C._set_fwd_grad_enabled(pushes)


def innermost_transform() -> Transform | None:
    interpreter = _functorch.peek_interpreter_stack()
    return None if interpreter is None else Transform(interpreter)


def without_ended_transforms(x: Tensor) -> Tensor:
    while (inner := unwrap_if_dead(x)) is not x:
        x = inner
    return x


def without_gradient_wrappers(ids: Tensor) -> Tensor | None:
    """Returns integers as they are outside all transforms, or None if they differ there."""
    while _functorch.is_gradtrackingtensor(ids):
        ids = _functorch.get_unwrapped(ids)
    return None if _functorch.is_functorch_wrapped_tensor(ids) else ids


def is_eager() -> bool:
    """Whether nothing transforms, records or watches the call. It is the common case, so it is asked in one go."""
    return not (
        is_dynamo_compiling()
        or _export_flag()
        or count_dispatch_modes()
        or _is_tracing()
        or _are_functorch_transforms_active()
        or forward_ad._current_level >= 0
    )


def version_of(x: Tensor) -> int:
    """Counts the changes in place that PyTorch has made to `x` or its views."""
    return x._version


def constant_when_compiled(function: Function) -> Function:
    """`torch.compiler.assume_constant_result`, without the second that importing Dynamo takes.

    The function's name must start with an underscore, or PyTorch 2.5 stores its result over it.
    """
    function._dynamo_marked_constant = True  # type: ignore[attr-defined]
    return function


def is_exporting() -> bool:
    return _dynamo_exports() if is_dynamo_compiling() else _export_flag()


@constant_when_compiled
def _dynamo_exports() -> bool:
    """Dynamo takes `is_exporting()` to be true in PyTorch 2.7 to 2.11, and strict exports set no flag before 2.8."""
    from torch._dynamo.symbolic_convert import InstructionTranslator

    return _export_flag() or InstructionTranslator.current_tx().export


def without_compilation() -> AbstractContextManager[Any]:
    if hasattr(torch.compiler, "set_stance"):  # From PyTorch 2.6 on.
        return torch.compiler.set_stance("force_eager")
    return torch._dynamo.config.patch(disable=True)


def forward_pre_hooks(module: Module) -> dict[int, Callable[..., Any]]:
    return module._forward_pre_hooks


def forward_hooks(module: Module) -> OrderedDict[int, Callable[..., Any]]:
    return cast("OrderedDict[int, Callable[..., Any]]", module._forward_hooks)


def hooks_of(module: Module) -> list[Callable[..., Any]]:
    return [hook for kind in _KINDS_OF_HOOKS for hook in getattr(module, kind).values()]


def global_hooks() -> list[Callable[..., Any]]:
    return [hook for kind in _KINDS_OF_HOOKS for hook in getattr(torch.nn.modules.module, f"_global{kind}").values()]


def buffers_of(module: Module) -> dict[str, Tensor | None]:
    """Returns the table itself, through which a buffer can be replaced without running any hook."""
    return module._buffers


def children_of(module: object) -> dict[str, Any]:
    """Unlike attributes, these are not passed through to a wrapped module."""
    return getattr(module, "_modules", {})
