"""Settings from the environment. Each field is read from AGENTRUN_ and its name in capitals."""

from collections.abc import Mapping
from typing import Annotated, Final, Literal, Self

from pydantic import AnyUrl, BaseModel, BeforeValidator, ConfigDict, Field, UrlConstraints, ValidationError

from agentrun_journal.store import MAX_RUN_BYTES, RETENTION

_PREFIX: Final = "AGENTRUN_"


class Settings(BaseModel):
    """What every process that opens the journal is given."""

    model_config = ConfigDict(frozen=True)

    database_url: str = Field(repr=False)
    log_level: Annotated[Literal["DEBUG", "INFO", "WARNING", "ERROR"], BeforeValidator(str.upper)] = "INFO"

    @classmethod
    def read(cls, environment: Mapping[str, str]) -> Self:
        """Raises a ValueError that names each bad variable, and quotes none."""
        given = {name: value for name in cls.model_fields if (value := environment.get(_PREFIX + name.upper()))}
        try:
            return cls.model_validate(given)
        except ValidationError as error:
            faults = (f"{_PREFIX}{str(fault['loc'][0]).upper()}: {fault['msg']}" for fault in error.errors())
            raise ValueError("; ".join(faults)) from None


class ServiceSettings(Settings):
    namespace: str
    journal_url: Annotated[AnyUrl, UrlConstraints(allowed_schemes=["https"], host_required=True)]
    """Where runners find the journal. The certificate is for its host."""
    listen_address: str | None = None
    listen_port: int = Field(8443, ge=1, le=65535)
    retention_days: int = Field(RETENTION.days, ge=1, le=36500)
    max_run_bytes: int = Field(MAX_RUN_BYTES, ge=2**20)

    @property
    def host(self) -> str:
        return (self.journal_url.host or "").strip("[]")
