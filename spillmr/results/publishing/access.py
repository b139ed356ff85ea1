"""Giving a new result the readers of the one that it replaces: owner, group, mode and ACLs.

All of this happens while the new result is still inside its run's private workspace.
"""

import contextlib
import errno
import os
import stat
import struct
import sys
from collections.abc import Iterator
from typing import NamedTuple, Self

from spillmr.errors import OutputError
from spillmr.results.manifest import INDEX, MANIFEST, is_litter

_ACL, _DEFAULT_ACL = "system.posix_acl_access", "system.posix_acl_default"
_ACL_ATTRIBUTES = (_ACL, _DEFAULT_ACL, "system.nfs4_acl")

# An ACL as Linux stores it: a version, then entries of tag, permissions and id, in order.
_VERSION, _ENTRY = struct.pack("<I", 2), struct.Struct("<HHI")
_NO_ID = 0xFFFFFFFF
_NAMED_USER, _NAMED_GROUP = 0x02, 0x08
_OWNER, _GROUP, _MASK, _OTHERS = ((tag, _NO_ID) for tag in (0x01, 0x04, 0x10, 0x20))
_READ_AND_SEARCH = 0o5
Rights = dict[tuple[int, int], int]


class Access(NamedTuple):
    owner: int
    group: int
    mode: int
    acls: dict[str, bytes]

    @classmethod
    def of(cls, path: str) -> Self:
        status = os.stat(path)
        return cls(status.st_uid, status.st_gid, stat.S_IMODE(status.st_mode), _acls_of(path))

    def rights(self) -> Rights:
        """What each entry allows, once the mask is applied."""
        if _ACL not in self.acls:
            return {_OWNER: self.mode >> 6 & 7, _GROUP: self.mode >> 3 & 7, _OTHERS: self.mode & 7}
        rights = _entries(self.acls[_ACL])
        mask = rights.pop(_MASK, 7)
        return {who: may if who in (_OWNER, _OTHERS) else may & mask for who, may in rights.items()}

    def with_rights(self, rights: Rights) -> Self:
        mask = 0
        for who, may in rights.items():
            mask |= 0 if who in (_OWNER, _OTHERS) else may
        acl = _packed(rights | {_MASK: mask})
        return self._replace(mode=self.mode & ~0o070 | mask << 3, acls=self.acls | {_ACL: acl})


def _entries(acl: bytes) -> Rights:
    return {(tag, id_): may for tag, may, id_ in _ENTRY.iter_unpack(acl[len(_VERSION) :])}


def _packed(entries: Rights) -> bytes:
    ordered = sorted(entries.items())
    return _VERSION + b"".join(_ENTRY.pack(tag, may, id_) for (tag, id_), may in ordered)


def _acls_of(path: str) -> dict[str, bytes]:
    if sys.platform == "linux":
        try:
            names = os.listxattr(path)
            return {name: os.getxattr(path, name) for name in _ACL_ATTRIBUTES if name in names}
        except OSError as error:
            if error.errno != errno.ENOTSUP:
                raise
    return {}


def inherit_access(old: str, new: str) -> None:
    """Let those who can read the file or directory `old`, and no others, read `new`."""
    if not os.path.isdir(new):
        _give(new, Access.of(old), old)
        return
    top = Access.of(old)
    if os.path.exists(os.path.join(old, MANIFEST)):
        _inherit_from_result(old, new)
    else:
        _inherit_from_empty(top, old, new)
    _give(new, top, old)


def _inherit_from_result(old: str, new: str) -> None:
    """Each file follows its namesake. One that has none follows the most private of its kind."""
    had, top = _accesses_in(old), Access.of(old)
    folders = [access for name, access in had.items() if "=" in os.path.basename(name)]
    usual_folder = _most_private(folders or [top])
    usual: dict[bool, Access] = {}
    for in_index in (True, False):
        parts = [a for n, a in had.items() if _is_part(n) and _in_index(n) == in_index]
        usual[in_index] = _most_private(parts or [had[MANIFEST]])
    # A part that leaves the folders must not be open to those whom only they kept out.
    shut = sum(7 << shift for shift in (0, 3) if folders and not usual_folder.mode >> shift & 1)
    for name in _names_in(new):
        if name in had:
            access = had[name]
        elif name == INDEX or "=" in os.path.basename(name):
            access = top if name == INDEX else usual_folder
        else:
            access = usual[_in_index(name)]
            access = access if os.sep in name else _shut_to(access, shut)
        _give(os.path.join(new, name), access, old)


def _is_part(name: str) -> bool:
    return os.path.basename(name).startswith("part-") and "=" not in os.path.basename(name)


def _in_index(name: str) -> bool:
    return os.path.dirname(name) == INDEX


def _most_private(accesses: list[Access]) -> Access:
    return min(accesses, key=lambda access: (access.mode & 0o044).bit_count())


def _shut_to(access: Access, bits: int) -> Access:
    """Without these bits of its mode, which an ACL repeats."""
    mode, acls = access.mode & ~bits, dict(access.acls)
    if bits and _ACL in acls:
        acls[_ACL] = _packed(_entries(acls[_ACL]) | {_MASK: mode >> 3 & 7, _OTHERS: mode & 7})
    return access._replace(mode=mode, acls=acls)


def _names_in(directory: str) -> Iterator[str]:
    """At any depth, each folder after what it holds."""
    for parent, folders, files in os.walk(directory, topdown=False):
        inner = parent[len(directory) :].lstrip(os.sep)
        names = sorted(folders + [name for name in files if not is_litter(name)])
        yield from (os.path.join(inner, name) for name in names)


def _accesses_in(directory: str) -> dict[str, Access]:
    found, last = {}, None
    for name in _names_in(directory):
        access = Access.of(os.path.join(directory, name))
        found[name] = last = last if last is not None and access == last else access  # Held once.
    return found


def _inherit_from_empty(top: Access, old: str, new: str) -> None:
    """As if the files had been made in that directory, under its default ACL and set-group bit."""
    default, sets_group = top.acls.get(_DEFAULT_ACL), top.mode & stat.S_ISGID
    if not (default or sets_group):
        return
    for parent, folders, files in os.walk(new):
        for name in folders + files:
            access, is_folder = Access.of(path := os.path.join(parent, name)), name in folders
            if default:
                access = _made_under(default, access, is_folder)
            if sets_group:
                access = access._replace(group=top.group, mode=access.mode | sets_group * is_folder)
            _give(path, access, old)


def _made_under(default: bytes, access: Access, is_folder: bool) -> Access:
    entries = _entries(default)
    in_the_mode = _OWNER, _MASK if _MASK in entries else _GROUP, _OTHERS
    entries |= {who: entries[who] & (7 if is_folder else 6) for who in in_the_mode}
    mode = sum(entries[who] << shift for who, shift in zip(in_the_mode, (6, 3, 0), strict=True))
    acls = {_ACL: _packed(entries)} | ({_DEFAULT_ACL: default} if is_folder else {})
    return access._replace(mode=mode, acls=acls)


def _give(path: str, wanted: Access, result: str) -> None:
    if (found := Access.of(path)) == wanted:
        return
    if os.path.isdir(path):  # Or it could be neither moved into place nor removed later.
        wanted = wanted._replace(mode=wanted.mode | stat.S_IWUSR)
    for ids in ((-1, wanted.group), (wanted.owner, -1)) if found[:2] != wanted[:2] else ():
        with contextlib.suppress(OSError):  # Only root gives files away, or to others' groups.
            os.chown(path, *ids)
    found = Access.of(path)
    rights = _rights_under(found, wanted)
    if rights != wanted.rights():
        with contextlib.suppress(OSError):
            _set(path, found, wanted.with_rights(rights))
            return
        if (_NAMED_GROUP, wanted.group) in rights:
            raise OutputError(
                f"{result} is for group {wanted.group}, which you are not in, and an ACL cannot be "
                "set there, so a new result could not have the same readers; change its group"
            )
    _set(path, found, wanted)


def _rights_under(holder: Access, wanted: Access) -> Rights:
    """`wanted` for a file with another owner or group: the old ones become named entries."""
    rights = wanted.rights()
    if all(may & _READ_AND_SEARCH == rights[_OWNER] & _READ_AND_SEARCH for may in rights.values()):
        return rights  # Everyone reads it, whoever owns it.
    if holder.owner != wanted.owner and wanted.owner != 0:
        rights[_NAMED_USER, wanted.owner] = rights[_OWNER] & (rights[_GROUP] | _READ_AND_SEARCH)
    if holder.group != wanted.group and rights[_GROUP] != rights[_OTHERS]:
        named = (_NAMED_GROUP, wanted.group)
        rights[named] = rights.get(named, 0) | rights[_GROUP]
        rights[_GROUP] &= rights[_OTHERS]
    return rights


def _set(path: str, found: Access, wanted: Access) -> None:
    if sys.platform == "linux":
        for name in (found.acls.keys() - wanted.acls.keys()) & {_ACL, _DEFAULT_ACL}:
            os.removexattr(path, name)  # It came from the folder above.
        os.chmod(path, wanted.mode)  # First, since it may reset an NFS ACL.
        for name, acl in wanted.acls.items():
            os.setxattr(path, name, acl)
    else:
        os.chmod(path, wanted.mode)
