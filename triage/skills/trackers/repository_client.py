"""Read operations shared by a GitHub repository and a GitLab project."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from triage.domain.tools import Json
from triage.errors import ServiceError
from triage.http import Api, iter_linked_pages


@dataclass(frozen=True)
class RepositoryClient(ABC):
    api: Api

    @property
    @abstractmethod
    def path(self) -> str:
        """The repository's API path."""

    @property
    @abstractmethod
    def not_found_message(self) -> str:
        """The error message for a token that cannot access the repository."""

    @cached_property
    def details(self) -> Json:
        response = self.api.request("GET", self.path, allow=(404,))
        if response.status == 404:
            raise ServiceError(self.not_found_message, 404)
        return dict(response.json())

    def find_resource(self, path: str, /, **params: Any) -> Json | None:
        """Fetch the resource at `path` in the repository. Return None if it does not exist."""
        response = self.api.request("GET", self.path + path, params=params, allow=(404,))
        if response.status == 404:
            _ = self.details  # raises if the 404 means that the token lost access to the repository
            return None
        return dict(response.json())

    def iter_items(self, path: str, /, **params: Any) -> Iterator[Json]:
        return iter_linked_pages(self.api, self.path + path, **params)
