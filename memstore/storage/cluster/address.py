"""The URLs of a shared store. No error here repeats one, since it may hold a password."""

import re
from dataclasses import dataclass, field
from urllib.parse import parse_qsl

import psycopg
from psycopg.conninfo import conninfo_to_dict

from memstore.errors import InvalidInput

_DATABASE_FORM = "postgresql://USER:PASSWORD@HOST:PORT/DATABASE, with any @ / ? & or % in the password percent-encoded"
_BUCKET_FORM = "s3://BUCKET/PREFIX, with endpoint_override, scheme or region after a ? if they are needed"
# An @ anywhere else means that libpq would take a part of the password for a host, a port or a name.
_DATABASE = re.compile(r"postgres(ql)?://([^@/?\0]*@)?[^@\0]*")
_BUCKET = re.compile(r"s3://(?P<path>[a-z0-9][a-z0-9.-]+(/[^/?@\s]+)*)/?(\?(?P<options>[^@]*))?")
_BUCKET_OPTIONS = {"endpoint_override", "scheme", "region"}


@dataclass(frozen=True)
class DatabaseAddress:
    shown: str
    url: str = field(repr=False)

    @staticmethod
    def checked(url: str) -> "DatabaseAddress":
        try:
            parts = conninfo_to_dict(url) if _DATABASE.fullmatch(url) else None
        except (psycopg.Error, UnicodeError):
            parts = None
        if parts is None or not re.fullmatch(r"[\d,]*", str(parts.get("port", ""))):
            raise InvalidInput(f"the store's URL must have the form {_DATABASE_FORM}")
        user = f"{parts['user']}@" if "user" in parts else ""
        port = f":{parts['port']}" if "port" in parts else ""
        return DatabaseAddress(f"postgresql://{user}{parts.get('host', '')}{port}/{parts.get('dbname', '')}", url)


@dataclass(frozen=True)
class BucketAddress:
    url: str
    path: str  # the bucket, then the prefix
    options: dict[str, str]

    @staticmethod
    def checked(url: object) -> "BucketAddress":
        match = _BUCKET.fullmatch(url) if isinstance(url, str) else None
        options = dict(parse_qsl(match["options"] or "", keep_blank_values=True)) if match else {}
        if not match or options.keys() - _BUCKET_OPTIONS or options.get("scheme", "http") not in ("http", "https"):
            raise InvalidInput(f"segments must have the form {_BUCKET_FORM}; keys come from the AWS_* variables")
        return BucketAddress(match[0], match["path"], options)

    @property
    def shown(self) -> str:
        return f"s3://{self.path}"
