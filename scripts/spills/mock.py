"""Runs a program on Mesa's driver for a GPU that is not there. Shaders compile, and nothing executes."""

import getpass
import os
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

_AMD = ("navi21", "navi31", "navi33", "strix1", "gfx1201")
# The PCI device, and the GiB of a card's own memory.
_INTEL = {
    "b580": ("e20b", 12),
    "lnl": ("64a0", 0),
    "a750": ("56a1", 8),
    "a770": ("56a0", 16),
    "mtl": ("7d55", 0),
    "tgl": ("9a49", 0),
}
GPUS = (*_AMD, *_INTEL, "m1")


@dataclass(frozen=True)
class Mesa:
    """Debian sid's packages, unpacked under `root`. Nothing is installed."""

    root: Path

    @property
    def _libraries(self) -> Path:
        return self.root / "usr/lib/x86_64-linux-gnu"

    @property
    def _intel_shim(self) -> Path:
        return self.root / "i915.so"

    def prepare(self) -> None:
        if self._intel_shim.exists():
            return
        self.root.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory() as folder:
            for package in _download(Path(folder)):
                subprocess.run(["dpkg-deb", "-x", package, self.root], check=True)
        headers = [f"-I{self.root}/usr/include", f"-I{self.root}/usr/include/libdrm"]
        source = Path(__file__).with_name("i915.c")
        subprocess.run(["gcc", "-shared", "-fPIC", "-O1", *headers, source, "-o", self._intel_shim], check=True)

    def pretend(self, gpu: str, command: list[str]) -> tuple[list[str], dict[str, str]]:
        """The command as it must be run, and its environment. It needs sid's C library, and so sid's loader."""
        if gpu in _INTEL:
            driver, shim, (device, gib) = "intel", self._intel_shim, _INTEL[gpu]
            own = {"MOCK_PCI_ID": device, "MOCK_VRAM_GIB": str(gib), "INTEL_DEBUG": "cs"}
        elif gpu in _AMD:
            driver, shim = "radeon", self._libraries / "libamdgpu_noop_drm_shim.so"
            own = {"AMDGPU_GPU_ID": gpu, "RADV_DEBUG": "shaderstats"}
        else:
            driver, shim = "asahi", self._libraries / "libasahi_noop_drm_shim.so"
            own = {"AGX_MESA_DEBUG": "shaderdb"}
        manifest = str(self.root / f"usr/share/vulkan/icd.d/{driver}_icd.json")
        own |= {"VK_DRIVER_FILES": manifest, "VK_ICD_FILENAMES": manifest}
        own |= {"MESA_SHADER_CACHE_DISABLE": "true", "WORLDPORT_DRIVER_LOG": "1"}
        loader = [self._libraries / "ld-linux-x86-64.so.2", "--library-path", self._libraries, "--preload", shim]
        return [*map(str, loader), *command], {**os.environ, **own}


def _download(folder: Path) -> list[Path]:
    """From this machine's Debian mirror, by an apt that keeps all its state in `folder`."""
    listed = ["apt-get", "indextargets", "--no-release-info", "--format", "$(REPO_URI)"]
    mirror = next(uri for uri in subprocess.check_output(listed, text=True).split() if "security" not in uri)
    for name in ("lists/partial", "archives/partial", "none"):
        (folder / name).mkdir(parents=True)
    (folder / "status").touch()
    keyring = "/usr/share/keyrings/debian-archive-keyring.gpg"
    (folder / "sources.list").write_text(f"deb [signed-by={keyring}] {mirror} sid main\n")
    options = {
        "Dir::State::lists": folder / "lists",
        "Dir::State::status": folder / "status",
        "Dir::Cache": folder,
        "Dir::Etc::sourcelist": folder / "sources.list",
        "Dir::Etc::sourceparts": folder / "none",
        "Dir::Etc::preferencesparts": folder / "none",
        "APT::Install-Recommends": "false",
        "APT::Sandbox::User": getpass.getuser(),
    }
    apt = ["apt-get", "-qq", *(f"-o{name}={value}" for name, value in options.items())]
    drivers = ["-y", "--download-only", "install", "mesa-vulkan-drivers", "mesa-drm-shim"]
    for step in (["update"], drivers, ["download", "libdrm-dev"]):
        subprocess.run([*apt, *step], cwd=folder / "archives", check=True)
    return sorted((folder / "archives").glob("*.deb"))
