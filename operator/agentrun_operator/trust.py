"""The journal's certificates, from the Secret that the journal keeps."""

from typing import Final

from agentrun_api.base import SecretKeyRef
from agentrun_api.journal import JournalUnavailable
from agentrun_journal.certificates import expiry
from agentrun_operator.kube import Kube

_SECRET: Final = "agentrun-journal-tls"


class Trust:
    def __init__(self, kube: Kube, namespace: str) -> None:
        self._kube, self._namespace = kube, namespace
        self.authority = ""
        """The PEM text that a runner trusts."""
        self.expiry: float | None = None

    async def refresh(self) -> None:
        authority = await self._kube.secret(self._namespace, SecretKeyRef(name=_SECRET, key="ca.crt"))
        certificate = await self._kube.secret(self._namespace, SecretKeyRef(name=_SECRET, key="tls.crt"))
        if not (authority and certificate):
            raise JournalUnavailable(f"the journal has not made Secret {_SECRET} in {self._namespace} yet")
        self.authority, self.expiry = authority, expiry(certificate.encode()).timestamp()
