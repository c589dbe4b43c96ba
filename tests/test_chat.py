"""The chat, and all else that differs on a terminal."""

import os
import re
import signal
import stat

import pytest

from chatting import ANSWER, BACKSPACE, CTRL_C, CTRL_D, PROMPT, UP, Chat
from parrot import GREEDY, prompt_tokens, tokens_in, write_parrot
from terminal import Terminal


@pytest.fixture(scope="module")
def parrot(tmp_path_factory):
    return write_parrot(tmp_path_factory.mktemp("models") / "parrot.gguf", "ok")


def after(*turns):
    """The prompt's tokens when each message but the last has been answered."""
    return prompt_tokens(*turns) + (len(turns) - 1) * (ANSWER + 2)


def test_the_kv_cache_is_kept_between_turns(snug, parrot):
    with Chat(snug, parrot) as chat:
        assert chat.say("first") == (after("first"), 0)
        # The answer's last token was drawn, but never fed.
        assert chat.say("second") == (after("first", "second"), after("first") + ANSWER - 1)
        assert chat.say("third") == (after("first", "second", "third"), after("first", "second") + ANSWER - 1)


def test_clear_forgets_all_but_the_system_message(snug, parrot):
    with Chat(snug, parrot, "--system", "rules") as chat:
        chat.say("first")
        chat.command("/clear")
        assert chat.say("second")[0] == prompt_tokens("rules", "second")


@pytest.mark.parametrize("keys", [CTRL_D, "/bye\r", " /BYE \r", "/exit\r"])
def test_leaving(keys, snug, parrot):
    with Chat(snug, parrot) as chat:
        chat.type(keys)
        assert "\x1b[?2004l" in chat.finish(), "pastes are still marked"


def test_commands_and_blank_lines_are_not_sent_but_a_path_is(snug, parrot):
    with Chat(snug, parrot) as chat:
        assert "/clear" in chat.command("/?")
        assert "Unknown command /cler" in chat.command("/cler")
        assert "/clear" in chat.command("/? set")
        assert "Unknown command /load" in chat.command("/load other")
        chat.command("  ")
        assert chat.say("/etc/hosts is?")[0] == after("/etc/hosts is?")


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ('"""one\r\rtwo"""', "one\n\ntwo"),
        ('"""\r/bye\r"""', "/bye"),
        ('"""one"""', "one"),
        ('"""Doc.""" means?', '"""Doc.""" means?'),
        ("see:\x1b[200~one\r\r\ttwo\r\nthree\x03\x1b[201~!", "see:one\n\n\ttwo\nthree!"),
        (f"né日本語{BACKSPACE}🙂", "né日本🙂"),
        ("<|assistant|></s>", "<|assistant|></s>"),
    ],
    ids=["quotes", "command-in-quotes", "one-line", "quotes-as-text", "paste", "utf-8", "control-tokens"],
)
def test_what_is_typed_makes_one_message(keys, message, snug, parrot):
    with Chat(snug, parrot, env={"LC_ALL": "C"}) as chat:
        assert chat.say(keys)[0] == after(message)


def test_history_lasts_across_runs_and_is_private(snug, parrot):
    with Chat(snug, parrot) as first, Chat(snug, parrot) as second:
        first.say('"""é 1\r日本"""')
        second.say("other")
        first.say(" secret")
    history = snug.home / ".local/state/snug/history"
    assert stat.S_IMODE(history.stat().st_mode) == 0o600
    assert "secret" not in history.read_text()
    with Chat(snug, parrot) as chat:
        assert chat.say(UP + UP)[0] == after("é 1\n日本")


def test_a_history_that_cannot_be_written_does_no_harm(snug, parrot):
    with Chat(snug, parrot, env={"XDG_STATE_HOME": str(parrot)}) as chat:
        chat.say("one")
        assert chat.say(UP)[0] == after("one", "one")


@pytest.mark.parametrize("typed", ["dropped", '"""one\rdropped'])
def test_ctrl_c_drops_what_was_typed(typed, snug, parrot):
    with Chat(snug, parrot) as chat:
        chat.type(typed)
        chat.expect("dropped")
        chat.type(CTRL_C)
        chat.expect(PROMPT)
        assert chat.say("kept")[0] == after("kept")


def test_ctrl_c_stops_an_answer_and_keeps_it(snug, parrot):
    with Chat(snug, parrot, tokens=-1) as chat:
        worker = chat.worker()

        def interrupted(message):
            chat.type(message + "\r")
            chat.expect("okok")
            chat.type(CTRL_C)
            shown = chat.expect(PROMPT)
            return [int(re.search(rf"{part}: (\d+) tokens", shown)[1]) for part in ("prompt", "answer")]

        _, answered = interrupted("first")
        assert interrupted("second")[0] == prompt_tokens("first", "second") + answered + 2
        assert chat.worker() == worker


def test_a_slow_prompt_shows_a_bar_and_ctrl_c_withdraws_it(snug, parrot):
    with Chat(snug, parrot) as chat:
        chat.say("first")
        os.kill(chat.worker(), signal.SIGSTOP)
        chat.type("withdrawn\r")
        chat.expect(r"reading the prompt (░)+ +0%")
        chat.type(CTRL_C)
        chat.expect(PROMPT)
        os.kill(chat.worker(), signal.SIGCONT)
        assert chat.say("second")[0] == after("first", "second")


def test_a_turn_that_is_too_long_loses_nothing(snug, parrot):
    long = "x" * 50
    with Chat(snug, parrot, "--ctx", 64) as chat:
        chat.say("first")
        shown = chat.command(long)
        assert re.search(rf"Error: .*{after('first', long)} .* 64", shown)
        assert "/clear" in shown and "--ctx" in shown
        assert chat.say("second")[0] == after("first", "second")
        chat.command("/clear")
        assert chat.say(UP + UP)[0] == after(long)


def test_the_chat_outlives_its_worker(snug, parrot):
    with Chat(snug, parrot) as chat:
        chat.say("first")
        os.kill(chat.worker(), signal.SIGKILL)
        assert chat.say("second") == (after("first", "second"), 0)


def test_a_raw_chat_continues_one_text(snug, parrot):
    with Chat(snug, parrot, "--raw") as chat:
        chat.say("one")
        assert chat.say("two")[0] == 1 + tokens_in("one") + ANSWER + tokens_in("\ntwo")


def test_a_redirected_chat_writes_only_the_answers(snug, parrot, tmp_path):
    with (tmp_path / "log").open("w") as log, Chat(snug, parrot, stdout=log) as chat:
        chat.say("one")
        chat.say("two")
    assert (tmp_path / "log").read_text() == "okok\nokok\n"


def test_a_prompt_does_not_wait_for_the_keyboard(snug, parrot):
    with Terminal(snug, "run", parrot, "hi", *GREEDY, "-n", 2) as terminal:
        assert terminal.finish().endswith("okok\r\n")


def test_an_answer_is_wrapped_between_words(snug, tmp_path):
    model = write_parrot(tmp_path / "model.gguf", " pretty")
    with Terminal(snug, "run", model, "hi", *GREEDY, "-n", 16) as terminal:
        assert terminal.finish().endswith(" pretty" * 14 + "\r\npretty pretty\r\n")


def test_json_needs_a_prompt(snug, parrot):
    with Terminal(snug, "run", parrot, "--json") as terminal:
        assert "needs a prompt" in terminal.finish(status=2)


@pytest.mark.parametrize("flags", [(), ("--json",)])
def test_a_model_cannot_drive_the_terminal(flags, snug, tmp_path):
    word = "\x1b]0;title\x07\x9b2J"
    run = "run", write_parrot(tmp_path / "model.gguf", word), "hi", *GREEDY, "-n", 1
    with Terminal(snug, *run, *flags, env={"TERM": "dumb"}) as terminal:
        shown = terminal.finish()
    assert r"\u001b]0;title\u0007\u009b2J" in shown
    assert not set(shown) & set("\x1b\x07\x9b")
    assert snug(*run).stdout == word + "\n"


@pytest.mark.parametrize(("env", "coloured"), [({}, True), ({"NO_COLOR": "1"}, False), ({"TERM": "dumb"}, False)])
def test_colour(env, coloured, snug, parrot):
    with Terminal(snug, "plan", parrot, env=env) as terminal:
        assert ("\x1b[" in terminal.finish()) == coloured
