"""Isolates a program with bubblewrap, exposing only its own directory, the system and the toolchains."""

import os
import shutil
import subprocess
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from triage.domain.text import to_single_line
from triage.sandbox.base import ROOT, USER, SandboxError

# Only these paths and the toolchains are mounted in the sandbox.
_SYSTEM_DIRECTORIES = ("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/nix/store")
_ETC_PATTERNS = (
    *("alternatives", "ld.so.*", "passwd", "group", "hosts", "resolv.conf", "nsswitch.conf", "localtime", "os-release"),
    *("ssl/certs", "ssl/cert.pem", "ssl/openssl.cnf", "pki/ca-trust", "pki/tls/certs", "ca-certificates"),
    *("protocols", "services", "mime.types", "java*", "maven/m2.conf", "maven/logging", "php", "python3*"),
)
_PROGRAMS = (
    *("python3", "python", "uv", "node", "npm", "pnpm", "yarn", "go", "cargo", "java", "mvn", "gradle"),
    *("ruby", "bundle", "initdb", "redis-server"),
)
_SHARED_PREFIXES = (".local", ".cargo")  # contain credentials as well as programs


class Bubblewrap:
    """Builds bubblewrap command lines. `private_directories` are hidden regardless of their location."""

    def __init__(self, env: Mapping[str, str], private_directories: Sequence[Path]) -> None:
        self._path = env.get("PATH", os.defpath)
        program = shutil.which("bwrap", path=self._path)
        if not program:
            raise SandboxError("bubblewrap is not installed")
        home = Path(env.get("HOME") or Path.home())
        rustup = env.get("RUSTUP_HOME", str(home / ".rustup"))
        private_directories = [home.resolve(), *(directory.resolve() for directory in private_directories)]
        self._argv = [program, "--unshare-all", "--unshare-user", "--uid", str(USER), "--gid", str(USER)]
        self._argv += ["--cap-drop", "ALL", "--die-with-parent", "--new-session", "--setenv", "RUSTUP_HOME", rustup]
        self._argv += ["--as-pid-1"]  # so that all other processes exit with the command
        self._argv += ["--proc", "/proc", "--dev", "/dev", "--tmpfs", "/tmp"]
        for path in (
            *map(Path, _SYSTEM_DIRECTORIES),
            *(match for pattern in _ETC_PATTERNS for match in Path("/etc").glob(pattern)),
        ):
            self._mount_read_only(path)
        for directory in private_directories:
            if directory.is_dir() and any(directory.is_relative_to(system) for system in _SYSTEM_DIRECTORIES):
                self._argv += ["--tmpfs", str(directory)]
        for path in (*self._find_toolchains(private_directories), Path(rustup)):
            self._mount_read_only(path)

    def build_command(self, directory: Path, host_names: Sequence[str], *, network: bool, writable: bool) -> list[str]:
        """Return the argv prefix for the copy in `directory`. `host_names` resolve to the sandbox's loopback."""
        argv = [*self._argv, "--bind", str(directory / "home"), f"{ROOT}/home", "--setenv", "HOME", f"{ROOT}/home"]
        argv += [
            "--bind" if writable else "--ro-bind",
            str(directory / "work"),
            f"{ROOT}/work",
            "--chdir",
            f"{ROOT}/work",
        ]
        if host_names:
            hosts = directory.with_name("hosts")
            hosts.write_text(f"127.0.0.1 localhost {' '.join(host_names)}\n")
            argv += ["--ro-bind", str(hosts), "/etc/hosts"]
        if network:
            argv.append("--share-net")
        return [*argv, "--remount-ro", "/"]

    def check_usable(self) -> None:
        """Raise `SandboxError` if bubblewrap cannot start: containers and some distributions forbid its namespaces."""
        result = subprocess.run([*self._argv, "/bin/sh", "-c", ":"], env={}, capture_output=True, text=True)
        if result.returncode:
            raise SandboxError(f"bubblewrap cannot start here ({to_single_line(result.stderr, 200)})")

    def _mount_read_only(self, path: Path) -> None:
        self._argv += ["--ro-bind-try", str(path), str(path)]

    def _find_toolchains(self, private_directories: Sequence[Path]) -> list[Path]:
        """Return the installation directories of the programs on PATH, such as pyenv's and nvm's."""
        programs = [Path(path).absolute() for name in _PROGRAMS if (path := shutil.which(name, path=self._path))]
        directories = set()
        for directory in {link.parent for program in programs for link in _iter_symlink_chain(program)}:
            if any(directory.is_relative_to(system) for system in _SYSTEM_DIRECTORIES):
                continue
            candidates = [directory]
            if directory.name in ("bin", "shims") and directory.parent.name not in _SHARED_PREFIXES:
                candidates.insert(0, directory.parent)  # the libraries are in sibling directories
            for candidate in candidates:
                if not any(hidden.is_relative_to(candidate.resolve()) for hidden in private_directories):
                    directories.add(candidate)
                    break
        return sorted(directories)


def _iter_symlink_chain(program: Path) -> Iterator[Path]:
    """Yield `program` and each symlink to its target, all of which must exist in the sandbox."""
    yield from (program, program.resolve())
    if program.is_symlink():
        yield from _iter_symlink_chain(Path(os.path.normpath(program.parent / program.readlink())))
