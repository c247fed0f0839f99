"""Generated scripts go to the evaluator and to real bash, which must pass the same arguments."""

import random
import subprocess

import pytest

from slurm_predict.records.job import Origin
from slurm_predict.script.files import Disk, Document
from slurm_predict.script.shell.evaluator import Shell
from slurm_predict.script.shell.state import State
from slurm_predict.script.text import UNKNOWN, choices, known
from tests.support.needs import need

TEXTS = ["resnet50", "a b", "", "x/y/z.tar.gz", "32", "--lr 0.1  --amp", "Ab_c-d", "1,2,3", "k=v"]
PATTERNS = ["*/", ".*", "a*", "?", "[0-9]*", "*_*", "resnet", "[!a-z]", "*"]

FAILURES = [
    "<<condition>>",
    "<<condition>> && emit yes",
    "<<condition>> || false",
    "! true",
    "false | true",
    "true | <<condition>>",
    "( <<condition>>; emit after )",
    "A=$(false; echo on)",
    "A=$(<<condition>>)",
    "! true; A=`# nothing`",
    "if f 1 2; then emit yes; fi",
    "g() { <<condition>> && emit yes; }; g",
    "g() { false; emit inside; }; g || emit no",
    "g() { while <<condition>>; do break; done; }; g",
    "set +e; <<condition>>; set -e",
    "set -o pipefail",
]


class Generator:
    """With `doubt`, some values come from `oracle`, a command whose output the evaluator cannot know."""

    def __init__(self, seed, doubt=False, failures=()):
        self.failures = failures
        self.random, self.doubt, self.loops = random.Random(seed), doubt, 0
        self.pick = self.random.choice

    def fill(self, *templates, depth=0):
        """One template, with each <name> replaced by what the method of that name makes."""
        head, *parts = self.pick(templates).split("<<")
        for name, _, rest in (part.partition(">>") for part in parts):
            head += getattr(self, name)(depth + 1) + rest
        return head

    def name(self, depth):
        return self.pick("ABC")

    def counter(self, depth):
        return self.pick("NM")

    def digit(self, depth):
        return str(self.random.randint(0, 4))

    def pattern(self, depth):
        return self.pick(PATTERNS)

    def sum(self, depth):
        simple = ["<<digit>>", "<<counter>>", "$<<counter>>", "${#L[@]}", "${#<<name>>}", "010", "10#08"]
        operators = ["+", "-", "*", "<", ">=", "==", "&&", "||", "&", "|", "^"]
        compound = [f"<<sum>> {operator} <<sum>>" for operator in operators]
        compound += ["(<<sum>>) / 3", "(<<sum>>) % 3", "- (<<sum>>)", "2 ** <<digit>>", "! (<<sum>>)"]
        return self.fill(*simple, *[*compound, "(<<sum>> ? <<sum>> : <<sum>>)"] * (depth < 6), depth=depth)

    def expansion(self, depth):
        forms = ":-<<bare>> -<<bare>> :+<<bare>> #<<pattern>> ##<<pattern>> %<<pattern>> %%<<pattern>>"
        forms += " //[a-c]/X /<<name>>/ :<<digit>> :<<digit>>:<<digit>> ^^ ,,"
        others = "$<<name>> ${L[<<digit>>]} ${L[-1]} ${L[*]} $# $1 ${2:-z} ${!R} ${H[one]} ${U:-$<<name>>}"
        commands = ["$((<<sum>>))", '$(echo "$<<name>>" x)', "`basename a/b.c .c`", "$(printf %03d-%s 7 a)"]
        templates = [*(f"${{<<name>>{form}}}" for form in forms.split()), *others.split(), *commands]
        return self.fill(*templates, *["$(oracle)"] * 2 * self.doubt, depth=depth)

    def bare(self, depth):
        return self.fill("x", "8", "--flag", "a.b", *["<<expansion>>"] * (depth < 5), depth=depth)

    def value(self, depth):
        literals = [f"'{self.pick(TEXTS)}'", r"a\ b", '"q\\"\\$\\n"', "$'t\\tu'", "a\\\nb", '"c \\\n d"']
        return self.fill(
            *literals, '"<<expansion>>"', "<<expansion>>", 'p"<<expansion>> "<<bare>>', depth=depth
        )

    def word(self, depth):
        lists = ['"${L[@]}"', "${L[@]:1:2}", '"$@"', '"${@:2}"', '"a${L[@]}b"', "${!L[@]}", '"$*"']
        lists += ["{1..3}", "x{a,b}y", "{08..10}", "$(seq 2 2 7)", "$(seq -s, 0 3)", "`# comment`"]
        return self.fill(*["<<value>>"] * 12, *lists, depth=depth)

    def condition(self, depth):
        return self.fill(
            '[ "$<<name>>" = <<quoted>> ]',
            '[ -z "<<expansion>>" ]',
            '[ -n "$<<name>>" -a $<<counter>> -lt <<digit>> ]',
            "[[ $<<name>> == <<pattern>> || ! ( $<<counter>> -ge <<digit>> ) ]]",
            "[[ $<<name>> =~ ^[0-9]+$ ]]",
            "(( <<sum>> ))",
            "! test $<<counter>> -eq <<digit>>",
            *['[ "$(oracle)" = 1 ]', "[[ -z $(oracle) ]]"] * 2 * self.doubt,
            depth=depth,
        )

    def quoted(self, depth):
        return f"'{self.pick(TEXTS)}'"

    def body(self, depth):
        self.loops += 1
        text = self.fill("<<block>>", "<<condition>> && <<leave>>\n<<block>>", depth=depth)
        self.loops -= 1
        return text

    def leave(self, depth):
        return self.pick(["break", "continue", f"break {self.loops}", f"continue {self.loops}"])

    def statement(self, depth):
        simple = [
            *["<<name>>=<<value>>", "emit <<word>> <<word>> \\\n  <<word>> # done"] * 3,
            "<<name>>+=<<value>>",
            "export <<name>>=<<value>>",
            ": ${U:=<<bare>>}; unset U",
            "<<counter>>=$((<<sum>>))",
            "((<<counter>>++)); let <<counter>>+=2",
            "L=(<<word>> # first\n<<word>> last)",
            "L+=(<<word>>)",
            "L[<<digit>>]=<<value>>",
            "set -- <<word>> <<word>>",
            "shift",
            "f <<word>> <<word>>",
            'IFS=, read -r A B <@< "1,2,3"',
            'eval "emit \\$<<name>> y"',
            "<<name>>=$(cat <@END\n $<<name>> \\$x 'q'\nEND\n)",
            "emit <<word>> 2> /dev/null <<word>>",
        ]
        compound = [
            "if <<condition>>; then\n<<block>>\nelif <<condition>>; then <<block>>\nelse <<block>>\nfi",
            "<<condition>> && <<name>>=<<value>> || <<name>>=<<value>>",
            'case "$<<name>>" in\n<<pattern>>|x) <<block>>\n;;\n*) <<block>>\n;; esac',
            "for <<name>> in <<word>> z; do\n<<body>>\ndone",
            f"for ((i{depth} = 0; i{depth} < <<digit>>; i{depth}++)); do <<body>>\ndone",
            f"w{depth}=0; while [ $w{depth} -lt 2 ]; do w{depth}=$((w{depth} + 1)); <<body>>\ndone",
            "( <<name>>=<<value>>; emit <<word>> )",
            "{ <<block>>\n} 2> /dev/null",
        ]
        return self.fill(*simple, *self.failures, *compound * (depth < 5), depth=depth)

    def block(self, depth):
        return self.fill("<<statement>>", "<<statement>>\n<<statement>>", depth=depth)

    def script(self):
        text = self.fill(
            "A=<<quoted>>; B=<<quoted>>; N=<<digit>>; M=2; R=A; L=(p 'q r' 3); declare -A H=([one]=1)\n"
            'f() { local B="$1"; C=$B$#; <<condition>> && return; A=$2; emit "$@" $B; }\n'
            + "<<statement>>\n" * 6
            + 'emit last "$A" "$B" "$C" "$N" "$M"\n'
        )
        return text.replace("<@<", "<<<").replace("<@", "<<")


def by_evaluator(script):
    calls = []

    def external(shell, args):
        shell.print(UNKNOWN if args[0].text == "oracle" else "")
        calls.extend([[arg.text for arg in args[1:]]] * (args[0].text == "emit"))
        shell.succeed()

    shell = Shell(State({"IFS": " \t\n"}.get, "/", "job"), Disk("/", allowed=True), external, [], {})
    shell.run_document(Document(script, "/job", Origin("job", 1)), [])
    assert not shell.disk.notes, script
    return calls, shell.state


def by_bash(script, oracle=""):
    prelude = f"set -f; oracle() {{ echo '{oracle}'; }}; emit() {{ printf '%s\\0' $# \"$@\"; }}\n"
    done = subprocess.run(
        ["bash", "-c", prelude + script], capture_output=True, text=True, env={}, check=False
    )
    words, calls = done.stdout.split("\0")[:-1], []
    while words:
        count = int(words[0])
        calls.append(words[1 : count + 1])
        words = words[count + 1 :]
    return None if done.stderr else calls


@pytest.mark.parametrize("first_seed", range(0, 300, 100))
def test_known_scripts_pass_the_arguments_that_bash_passes(first_seed):
    need("bash")
    compared = 0
    for seed in range(first_seed, first_seed + 100):
        script = Generator(seed).script()
        if (expected := by_bash(script)) is not None:
            assert by_evaluator(script)[0] == expected, script
            compared += 1
    assert compared > 80


def test_a_failure_ends_the_script_where_it_does_in_bash():
    need("bash")
    ended, finished = 0, 0
    for seed in range(200):
        script = "set -e\n" + Generator(seed, failures=FAILURES).script()
        if (expected := by_bash(script)) is not None:
            assert by_evaluator(script)[0] == expected, script
            finished += (is_whole := ["last"] in [call[:1] for call in expected])
            ended += not is_whole
    assert min(ended, finished) > 30


@pytest.mark.parametrize("first_seed", range(0, 200, 100))
def test_what_is_known_holds_whatever_the_unknown_turns_out_to_be(first_seed):
    need("bash")
    compared = 0
    for seed in range(first_seed, first_seed + 100):
        script = Generator(seed, doubt=True).script()
        state = by_evaluator(script)[1]
        for calls in filter(None, (by_bash(script, oracle) for oracle in ("", "1"))):
            for name, real in zip("ABCNM", calls[-1][1:], strict=True):
                candidates = choices(state.text(name) or "")
                if all(map(known, candidates)):
                    assert real in candidates, (name, script)
                    compared += 1
    assert compared > 400
