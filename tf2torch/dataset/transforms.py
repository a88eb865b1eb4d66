"""The user's functions, in the order that they run."""

from collections.abc import Callable
from typing import Any

from tf2torch.runtime.callables import Portable
from tf2torch.schema.schema import Schema
from tf2torch.tf.transform import TracedTransform


class Transforms:
    def __init__(
        self, transform: Callable[[Any], Any] | None, tf_transform: Callable[[Any], Any] | None
    ) -> None:
        self.transform = Portable.optional("transform", transform)
        self.tf_transform = None if tf_transform is None else TracedTransform(tf_transform)

    def __bool__(self) -> bool:
        return self.transform is not None or self.use_tensorflow

    @property
    def use_tensorflow(self) -> bool:
        return self.tf_transform is not None

    def functions(self) -> tuple[Any, Any]:
        traced = self.tf_transform
        return self.transform and self.transform.function, traced and traced.portable.function

    def apply(self, item: Any, schema: Schema, single: bool) -> Any:
        if self.tf_transform:
            item = self.tf_transform(item, schema.specs, single)
        return self.transform(item) if self.transform else item
