"""What `cmake --install` leaves, used from another place. `./dev test packages` tries the .deb and the tarball."""

import re
import shutil
import subprocess
from pathlib import Path

import pytest

from conftest import BUILD, COMMANDS, Snug

# Each prints the completions of the line $1, one a line, by the script $2.
BASH = r"""
source /usr/share/bash-completion/bash_completion
source "$2"
COMP_LINE=$1 COMP_POINT=${#1}
read -ra COMP_WORDS <<<"$(sed -E 's/[:=]/ & /g' <<<"$1")"
[[ $1 != *' ' ]] || COMP_WORDS+=('')
COMP_CWORD=$((${#COMP_WORDS[@]} - 1))
compopt() { :; }
_snug
printf '%s\n' "${COMPREPLY[@]}"
"""
FISH = "source $argv[2]; complete -C $argv[1] | cut -f 1"
# zsh completes only on a terminal. There, compadd is made to print what it would have offered.
ZSH = r"""
zmodload zsh/zpty
export LINE=$1 FOLDER=${2:h} SETUP='
fpath=($FOLDER $fpath); autoload compinit; compinit -D -u
compadd() {
  if (( ${@[(I)-[OAD]]} )); then builtin compadd "$@"; return; fi
  local -a hits; builtin compadd -O hits "$@"; print -rl -- "" HIT$^hits; builtin compadd "$@"
}
try() { BUFFER=$LINE; CURSOR=$#LINE; zle complete-word; print "\nOVER"; exit }
zle -N zle-line-init try'
zpty shell zsh -f -i
zpty -w shell 'eval $SETUP'
while zpty -r shell line; do [[ $line != HIT* ]] || print -r -- ${${line#HIT}%$'\r'*}; done
"""
SHELLS = {
    "bash": (["bash", "-c", BASH, "bash"], "share/bash-completion/completions/snug"),
    "zsh": (["zsh", "-f", "-c", ZSH, "zsh"], "share/zsh/site-functions/_snug"),
    "fish": (["fish", "--no-config", "-c", FISH], "share/fish/vendor_completions.d/snug.fish"),
}


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    """It is moved after the installation."""
    folder = tmp_path_factory.mktemp("installed")
    subprocess.run(["cmake", "--install", BUILD, "--prefix", folder / "first"], check=True, capture_output=True)
    yield (folder / "first").rename(folder / "my prefix")
    shutil.rmtree(folder)


@pytest.fixture(scope="module")
def installed(prefix, tiny_model, tmp_path_factory) -> Snug:
    """Found through a link on PATH. Its store has `tiny:v1`, and its home `a.gguf` and `folder`."""
    snug = Snug(tmp_path_factory.mktemp("home"))
    snug.path = tmp_path_factory.mktemp("bin") / "snug"
    snug.path.symlink_to(prefix / "bin/snug")
    snug.env["PATH"] = f"{snug.path.parent}:{snug.env['PATH']}"
    (snug.home / "a.gguf").symlink_to(tiny_model)
    (snug.home / "folder").mkdir()
    (modelfile := snug.home / "folder/Modelfile").write_text(f"FROM {tiny_model}")
    snug("create", "tiny:v1", "-f", modelfile)
    return snug


def flags_of(snug, command) -> set[str]:
    return set(re.findall(r"^  (?:-\w,)?(--[a-z-]+)", snug(command, "--help").stdout, re.M))


def test_it_answers_as_the_built_program_does(installed, snug, tiny_model):
    words = ["hello", "-n", 4, "--seed", 1]
    assert installed("run", "tiny:v1", *words).stdout == snug("run", tiny_model, *words).stdout


def test_it_finds_cards_with_its_own_ggml(installed, prefix, cards, tmp_path):
    log = tmp_path / "log"
    assert [
        card["id"] for card in installed.json("machine", env=cards.env() | {"SNUG_GPU_LOG": log})["gpus"]
    ] == cards.ids
    if not cards.real:
        assert re.findall("loading (.*)", log.read_text())[0] == str(prefix / "lib/snug/libggml-vulkan.so")
        assert "The ggml authors" in (prefix / "share/doc/snug/licences/ggml").read_text()


def test_without_its_ggml_it_does_not_go_back_to_the_builds(snug, prefix, cards, tmp_path):
    (tmp_path / "bin").mkdir()
    snug.path = Path(shutil.copy(prefix / "bin/snug", tmp_path / "bin"))
    assert snug.json("machine", env=cards.env() | {"SNUG_GPU_LOG": tmp_path / "log"})["gpus"] == []
    assert "ggml-base is in none of these folders" in (tmp_path / "log").read_text()


@pytest.mark.parametrize("name", ["boost", "cli11", "fmt", "markdown-it", "nlohmann-json"])
def test_what_is_compiled_in_has_its_licence(prefix, name):
    notice = (prefix / "share/doc/snug/licences" / name).read_text()
    assert re.search("Permission is hereby granted|Redistribution and use", notice)


def test_the_man_page_has_each_commands_flags(installed, prefix):
    page = prefix / "share/man/man1/snug.1"
    groff = subprocess.run(["groff", "-man", "-ww", "-Tascii", "-P-cbou", page], capture_output=True, text=True)
    assert (groff.returncode, groff.stderr) == (0, "")
    parts = re.split(r"^   ([a-z]+)\n", groff.stdout.split("\nENVIRONMENT")[0], flags=re.M)
    assert parts[1::2] == COMMANDS
    for command, text in zip(COMMANDS, parts[2::2], strict=True):
        listed = set(re.findall(r"^ {7}(?:-\w, )?(--[a-z-]+)", text, re.M))
        assert listed | {"--help"} == flags_of(installed, command)
    assert "snug run [FLAG...] MODEL [PROMPT...]" in groff.stdout


@pytest.mark.parametrize("shell", SHELLS)
def test_completions(installed, prefix, shell):
    def offers(line) -> set[str]:
        command, script = SHELLS[shell]
        done = subprocess.run(
            [*command, line, prefix / script],
            env=installed.env | {"TERM": "dumb"},
            cwd=installed.home,
            capture_output=True,
            text=True,
            timeout=300,
        )
        assert done.stderr == ""
        return {word.rstrip("/") for word in done.stdout.split() if not word.startswith(".")}

    assert offers("snug ") - {"--help", "--version"} == {*COMMANDS, "ls", "help"}
    for command in ("run", "serve", "rm"):
        assert offers(f"snug {command} --") == flags_of(installed, command)
    assert offers("snug run ") == offers("snug run -n 5 --raw ") == {"tiny:v1", "a.gguf", "folder"}
    assert offers("snug run tiny:v1 a") == offers("snug run --temp ") == set()
    assert offers("snug rm a b t") == {"tiny:v1"}
    assert offers("snug rm tiny:") == {"v1" if shell == "bash" else "tiny:v1"}
    assert offers("snug ls --models ") == {"folder"}
    assert offers("snug create x -f a") == offers("snug perplexity tiny:v1 a") == {"a.gguf"}
