"""The worker's own settings, from KERNELPROOF_* variables."""

import os
from pathlib import Path

from pydantic import DirectoryPath, Field, field_validator
from pydantic_settings import BaseSettings, SettingsConfigDict

from kernelproof_sandbox.isolation.policy import Limits

_TRIALS_PER_GPU = 10


class WorkerSettings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="KERNELPROOF_", env_ignore_empty=True)

    memory_limit_gb: float = Field(default=Limits().memory_bytes / 2**30, gt=0)
    disk_limit_gb: float = Field(default=Limits().disk_bytes / 2**30, gt=0)
    trials_per_device: int | None = Field(default=None, ge=1)
    host_exchange: bool = False
    allow_unconfined: bool = False
    # TMPDIR is not used: it differs between users, so a lock there would not be host-wide.
    lock_dir: DirectoryPath = Path("/tmp")

    @field_validator("lock_dir")
    @classmethod
    def _require_writable(cls, folder: Path) -> Path:
        if not os.access(folder, os.W_OK):
            raise ValueError(f"{folder} cannot be written to")
        return folder

    def count_at_once(self, on_gpu: bool) -> int:
        """Returns how many trials may share a device."""
        return self.trials_per_device or (_TRIALS_PER_GPU if on_gpu else 1)

    @property
    def limits(self) -> Limits:
        return Limits(
            memory_bytes=int(self.memory_limit_gb * 2**30),
            disk_bytes=int(self.disk_limit_gb * 2**30),
        )
