"""S3 through s3fs's client, whose replies, unlike its files, show which bytes of which version they hold."""

from collections.abc import Mapping
from functools import cache
from typing import Any

from fsspec.asyn import sync
from fsspec.config import conf

from checkpoint_hub.model.errors import AuthenticationError
from checkpoint_hub.model.text import printable
from checkpoint_hub.storage.blob import REMOTE, Blob
from checkpoint_hub.storage.cache import cached
from checkpoint_hub.storage.filesystems import FsspecFolder, store_errors
from checkpoint_hub.storage.remote import RemoteBlob
from checkpoint_hub.storage.replies import DEFAULT_TIMEOUT, Interrupted, Reply, not_a_file
from checkpoint_hub.storage.urls import redacted


@cache
def _api_descriptions() -> Any:
    """Parsing them is most of what a new client costs, so all clients share one loader."""
    from botocore.session import Session

    return Session().get_component("data_loader")


class _Reply:
    def __init__(self, answer: Mapping[str, Any], loop: Any) -> None:
        self.status: int = answer["ResponseMetadata"]["HTTPStatusCode"]
        self.headers: Mapping[str, str] = answer["ResponseMetadata"]["HTTPHeaders"]
        self._body, self._loop = answer.get("Body"), loop

    def readinto(self, buffer: memoryview) -> int:
        async def read(body: Any) -> int:
            count = 0
            while count < len(buffer) and (data := await body.read(len(buffer) - count)):
                buffer[count : (count := count + len(data))] = data
            return count

        try:
            return int(sync(self._loop, read, self._body)) if self._body else 0
        except Exception as error:
            kind = type(error).__name__
        raise Interrupted(f"the connection broke ({kind})", cost=2 if "Timeout" in kind else 1)

    def close(self) -> None:
        if self._body:
            self._loop.call_soon_threadsafe(self._body.close)


class S3Folder(FsspecFolder):
    def _options(self) -> dict[str, Any]:
        options = super()._options()
        timeout = options.pop("timeout", DEFAULT_TIMEOUT)
        # botocore's own retries would multiply ours, and ignore Retry-After.
        ours = {"max_pool_connections": REMOTE.streams, "read_timeout": timeout, "retries": {"total_max_attempts": 1}}
        # fsspec's configuration gives way to an option whole, and not key by key.
        given = options.get("config_kwargs") or conf.get("s3", {}).get("config_kwargs", {})
        return options | {"config_kwargs": ours | given}

    def _connect(self) -> tuple[Any, str]:
        system, path = super()._connect()
        if system.session is None:
            from aiobotocore.session import AioSession  # type: ignore[import-untyped]

            with store_errors(printable(redacted(self._url))):
                system.session = AioSession(**system.kwargs)
            system.session.register_component("data_loader", _api_descriptions())
        return system, path

    def blob(self, path: str) -> Blob:
        full, name = self._locate(path)
        return cached(
            RemoteBlob(lambda byte_range: self._get(full, byte_range, name), self.access, name),
            self._key(full),
            self.access,
        )

    def _get(self, path: str, byte_range: str | None, name: str) -> Reply:
        from botocore import exceptions

        system = self.system
        bucket, key, version = system.split_path(path)
        if not key or key.endswith("/"):
            raise not_a_file(name)
        request = system.s3_additional_kwargs | system.req_kw
        request |= {"Bucket": bucket, "Key": key, "Range": byte_range, "VersionId": version}

        async def get() -> Any:
            await system.set_session()
            client = await system.get_s3(bucket)
            # s3_additional_kwargs holds the fields of every operation; each takes those that it knows.
            known = client.meta.service_model.operation_model("GetObject").input_shape.members
            return await client.get_object(**{field: request[field] for field in known if request.get(field)})

        with store_errors(name):
            try:
                return _Reply(sync(system.loop, get), system.loop)
            except exceptions.ClientError as error:
                # S3 gives these the status 400.
                if error.response.get("Error", {}).get("Code") in ("ExpiredToken", "InvalidToken"):
                    raise AuthenticationError(
                        f"{name}: the AWS session token has expired or is not valid. Sign in again."
                    ) from None
                return _Reply(error.response, system.loop)
            except exceptions.NoCredentialsError:
                advice = "Set them up, or pass storage_options={'anon': True} for a public bucket."
                raise AuthenticationError(f"{name} needs AWS credentials. {advice}") from None
            except (exceptions.ConnectionError, exceptions.HTTPClientError) as error:
                kind = type(error).__name__
        raise Interrupted(f"the connection failed ({kind})", cost=2)
