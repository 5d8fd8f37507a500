"""Writes container images, honest or not."""

import gzip
import hashlib
import io
import json
import tarfile
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

Entry = tuple[tarfile.TarInfo, bytes]
MANIFEST = "application/vnd.oci.image.manifest.v1+json"
INDEX = "application/vnd.oci.image.index.v1+json"


def entry(name: str, data: bytes = b"", **fields: object) -> Entry:
    info = tarfile.TarInfo(name)
    for field, value in {"size": len(data), **fields}.items():
        setattr(info, field, value)
    return info, data


def directory(name: str, **fields: object) -> Entry:
    return entry(name, **{"type": tarfile.DIRTYPE, "mode": 0o755, **fields})


def link(name: str, target: str | Path) -> Entry:
    return entry(name, type=tarfile.SYMTYPE, linkname=str(target))


def hard_link(name: str, target: str | Path) -> Entry:
    return entry(name, type=tarfile.LNKTYPE, linkname=str(target))


def tar(*entries: Entry) -> bytes:
    output = io.BytesIO()
    with tarfile.open(fileobj=output, mode="w") as archive:
        for info, data in entries:
            archive.addfile(info, io.BytesIO(data))
    return output.getvalue()


def digest(data: bytes) -> str:
    return f"sha256:{hashlib.sha256(data).hexdigest()}"


class Layout:
    def __init__(self) -> None:
        self.files = {"oci-layout": b'{"imageLayoutVersion": "1.0.0"}'}
        self.manifests: list[object] = []

    def blob(self, media_type: str, value: object) -> dict[str, object]:
        data = value if isinstance(value, bytes) else json.dumps(value).encode()
        self.files[f"blobs/{digest(data).replace(':', '/')}"] = data
        return {"mediaType": media_type, "digest": digest(data), "size": len(data)}

    def manifest(
        self,
        layers: Sequence[bytes],
        process: Mapping[str, object] | None = None,
        architecture: str = "amd64",
        compress: Callable[[bytes], bytes] = gzip.compress,
    ) -> dict[str, object]:
        rootfs = {"type": "layers", "diff_ids": [digest(layer) for layer in layers]}
        config = {"architecture": architecture, "os": "linux", "config": process, "rootfs": rootfs}
        manifest = {
            "schemaVersion": 2,
            "config": self.blob("application/vnd.oci.image.config.v1+json", config),
            "layers": [self.blob("application/vnd.oci.image.layer.v1.tar+gzip", compress(layer)) for layer in layers],
        }
        return self.blob(MANIFEST, manifest)

    def add(self, descriptor: Mapping[str, object], name: str = "latest") -> "Layout":
        self.manifests.append({**descriptor, "annotations": {"org.opencontainers.image.ref.name": name}})
        self.files["index.json"] = json.dumps({"schemaVersion": 2, "manifests": self.manifests}).encode()
        return self

    def archive(self) -> bytes:
        return tar(*(entry(name, data) for name, data in self.files.items()))

    def write(self, top: Path) -> Path:
        for name, data in self.files.items():
            (top / name).parent.mkdir(parents=True, exist_ok=True)
            (top / name).write_bytes(data)
        return top


def image(*layers: bytes, **process: object) -> Layout:
    layout = Layout()
    return layout.add(layout.manifest(layers, process))
