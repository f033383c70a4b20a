"""Loads the fused models that version 0.1 pickled."""

from typing import Any

from ._forward import install


class _Fused:
    """What those pickles hold as the model's `forward`, with its method `loss` as the loss function."""

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        # The model is still empty here. Pickle fills it last, with a `__setstate__` that it looks up on the instance.
        vars(state["model"])["__setstate__"] = self.fill_model

    def fill_model(self, attributes: dict[str, Any]) -> None:
        model, replaced = vars(self)["model"], vars(self)["replaced"]
        for name, ours in [("forward", self), ("_loss_function", self.loss)]:
            if attributes.get(name) == ours:
                del attributes[name]
                if replaced[name] is not None:
                    attributes[name] = replaced[name]
        del vars(model)["__setstate__"]
        model.__setstate__(attributes)
        install(model)

    def loss(self, *args: Any, **kwargs: Any) -> Any:
        return vars(self)["stock_loss"](*args, **kwargs)
