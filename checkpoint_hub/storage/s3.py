"""S3 through s3fs's client, whose replies, unlike its files, show which bytes of which version they hold."""

from collections.abc import Mapping
from typing import Any

from fsspec.asyn import sync

from checkpoint_hub.model.errors import AuthenticationError, CheckpointNotFoundError
from checkpoint_hub.storage.blob import REMOTE, Blob
from checkpoint_hub.storage.cache import cached
from checkpoint_hub.storage.filesystems import FsspecFolder, store_errors
from checkpoint_hub.storage.remote import RemoteBlob
from checkpoint_hub.storage.replies import DEFAULT_TIMEOUT, Interrupted, Reply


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
        return options | {"config_kwargs": ours | options.get("config_kwargs", {})}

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
            raise CheckpointNotFoundError(f"{name} is a folder, where a file is needed. Pass the URL of a file.")
        secrets = {
            field: value for field, value in system.s3_additional_kwargs.items() if field.startswith("SSECustomer")
        }
        request = {"Bucket": bucket, "Key": key, "Range": byte_range, "VersionId": version, **system.req_kw, **secrets}

        async def get() -> Any:
            await system.set_session()
            client = await system.get_s3(bucket)
            return await client.get_object(**{field: value for field, value in request.items() if value})

        with store_errors(name):
            try:
                return _Reply(sync(system.loop, get), system.loop)
            except exceptions.ClientError as error:
                return _Reply(error.response, system.loop)
            except exceptions.NoCredentialsError:
                advice = "Set them up, or pass storage_options={'anon': True} for a public bucket."
                raise AuthenticationError(f"{name} needs AWS credentials. {advice}") from None
            except (exceptions.ConnectionError, exceptions.HTTPClientError) as error:
                kind = type(error).__name__
        raise Interrupted(f"the connection failed ({kind})", cost=2)
