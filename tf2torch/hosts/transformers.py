"""Hugging Face's `Trainer`, which has no public hook for a loader's state."""

from typing import Any

from tf2torch.hosts.python import require

_USED = "_save_rng_state _load_optimizer_and_scheduler _set_signature_columns_if_needed"


class TrainerHooks:
    """Gives those hooks to a class that has this, and then the stock Trainer, as its bases."""

    _signature_columns: list[str]
    _train_batch_size: int

    def __init_subclass__(cls, **options: Any) -> None:
        require("transformers", "trainer", f"{_USED} get_resumed_dataloader", caller="")
        super().__init_subclass__(**options)

    def save_position(self, folder: str) -> None:
        """Runs for each checkpoint that can be resumed."""

    def load_position(self, folder: str | None) -> None:
        """Runs once the loader exists, and before the first epoch."""

    def _save_rng_state(self, output_dir: str) -> None:
        super()._save_rng_state(output_dir)  # type: ignore[misc]
        self.save_position(output_dir)

    def _load_optimizer_and_scheduler(self, checkpoint: str | None) -> None:
        super()._load_optimizer_and_scheduler(checkpoint)  # type: ignore[misc]
        self.load_position(checkpoint)

    def model_arguments(self) -> list[str]:
        self._set_signature_columns_if_needed()  # type: ignore[attr-defined]
        return self._signature_columns

    def reported_batch_size(self, size: int | None = None) -> int:
        """What it logs, and estimates the number of samples from. A `size` replaces that."""
        self._train_batch_size = size or self._train_batch_size
        return self._train_batch_size
