"""What a shell command seems to depend on. No hook sees into it, so its words must tell."""

import glob
import os
import re
import shutil
import sys
from collections.abc import Iterator
from itertools import islice

from spillmr.commands.shell import tokens
from spillmr.reuse.fingerprint import files_named_in
from spillmr.reuse.uses import Use, names_in
from spillmr.system.units import MIB

_SCRIPTS = (
    *(".py", ".sh", ".bash", ".awk", ".sed", ".jq", ".pl", ".pm", ".rb", ".js", ".mjs"),
    *(".r", ".R", ".lua", ".php", ".jl", ".tcl", ".jar", ".class", ".so"),
)
_INSTALLED = ("/usr/", "/bin/", "/sbin/", "/lib/", os.path.join(sys.prefix, "bin", ""))
_FRAGMENT = re.compile(r"[^\s'\"`,;|&<>()=]+")
_WRITTEN = re.compile(r"""(?:>+|\btee (?:-a )?|open\((?=[^,]*, *['"][aw])) *['"]?([^\s'";|&)]+)""")
_ASKS_THE_DATE = re.compile(r"(?:\$\(|`) *date\b|\.(?:today|now|utcnow)\(")
_AFFECTING_ANY_PROGRAM = re.compile(r"LANG|LC_\w+|TZ|PYTHONPATH|PERL5LIB|AWKPATH")
_MOST_NEIGHBOURS = 2000


def uses_of(command: str, path: str) -> Iterator[Use]:
    """Its files, the scripts beside them, and the files and variables that any of these name.

    `path` is the `PATH` that the command will have.
    """
    found = dict.fromkeys(_paths_in(command, path))
    files = list(filter(os.path.isfile, found))
    scripts = [f for f in files if _is_script(f) and not os.path.abspath(f).startswith(_INSTALLED)]
    folders = dict.fromkeys(os.path.dirname(os.path.realpath(script)) for script in scripts)
    neighbours = [each for folder in folders for each in _scripts_in(folder)]
    texts = [command, *map(_text_of, scripts)]
    words = set(re.findall(r"\w+", " ".join(texts)))
    unread = dict.fromkeys(neighbours)
    while imported := [each for each in unread if _stem(each) in words]:
        for each in imported:
            del unread[each]
            texts.append(_text_of(each))
            words.update(re.findall(r"\w+", texts[-1]))
    # A folder that a script mentions may be a package, with no file to mark it as one.
    for folder in folders:
        for name in sorted(words.intersection(names_in(folder))):
            neighbours += islice(_scripts_under(os.path.join(folder, name)), _MOST_NEIGHBOURS)
    # A folder that the command names may hold more of its code, or its data.
    mentioned = [each for each in found if os.path.isdir(each) and each.strip("./")]
    for folder in mentioned:
        neighbours += islice(_scripts_under(folder), _MOST_NEIGHBOURS)
    yield from (Use("file", file) for file in (*files, *neighbours))
    targets = [name for text in texts for name in _WRITTEN.findall(text)]
    yield from (Use("written", os.path.abspath(name)) for name in targets)
    written = set(map(os.path.basename, targets))
    fragments = dict.fromkeys(each for text in texts[1:] for each in _FRAGMENT.findall(text))
    for file in files_named_in(fragments, [*folders, *mentioned]):
        if os.path.basename(file) not in written and not file.endswith(".log"):
            yield Use("named", file)
    if any(map(_ASKS_THE_DATE.search, texts)):
        yield Use("date")
    for name in sorted(os.environ):
        if (name in words and name != "_") or _AFFECTING_ANY_PROGRAM.fullmatch(name):
            yield Use("variable", name)
    # Hadoop tells a command of its file and its task, so its work may not move between those.
    yield from (Use("mention", w) for w in sorted(words) if w.startswith(("map_", "mapred")))


def _paths_in(command: str, path: str) -> Iterator[str]:
    folders, writes = [""], False
    for token in tokens(command):
        word = os.path.expanduser(os.path.expandvars(token.unquoted))
        if not (token.is_operator or writes):
            for name in dict.fromkeys([word, *_FRAGMENT.findall(word)]):
                if os.path.isdir(name):
                    folders.append(name)
                    yield name
                module = name.replace(".", os.sep) + ".py"  # As in `python -m package.module`.
                for spelling in (os.path.join(f, n) for f in folders for n in (name, module)):
                    matches = sorted(glob.glob(spelling)) if os.sep in name or "." in name else []
                    yield from filter(os.path.isfile, [spelling, *matches])
                yield from filter(None, [shutil.which(name, path=path)])
        # A file that the command writes changes in every run.
        redirects = token.is_operator and ">" in token.text
        writes = redirects or word == "tee" or (writes and word == "-a")


def _stem(path: str) -> str:
    return os.path.basename(path).partition(".")[0]


def _is_script(path: str) -> bool:
    return os.path.isfile(path) and (path.endswith(_SCRIPTS) or _text_of(path, 2) == "#!")


def _scripts_in(folder: str) -> list[str]:
    paths = (os.path.join(folder, name) for name in names_in(folder))
    likely = (path for path in paths if path.endswith(_SCRIPTS) or os.access(path, os.X_OK))
    return list(islice(filter(_is_script, likely), _MOST_NEIGHBOURS))


def _scripts_under(folder: str) -> Iterator[str]:
    for inner, folders, _ in os.walk(folder):
        folders[:] = sorted(name for name in folders if not name.startswith((".", "__")))
        yield from _scripts_in(inner)


def _text_of(path: str, most: int = MIB) -> str:
    try:
        with open(path, "rb") as file:
            data = file.read(most)
    except OSError:
        return ""
    return "" if b"\0" in data else os.fsdecode(data)
