"""sbatch's options, and getopt's way of reading them."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from slurm_predict.errors import InputError
from slurm_predict.records.job import Origin
from slurm_predict.script.text import shared_length

# Each is NAME, then /LETTER if it has one, then = if it needs a value or ? if it may have one.
_SLURM_22_05 = """
account/A= acctg-freq= array/a= batch= bb= bbf= begin/b= chdir/D= cluster= cluster-constraint= clusters/M=
comment= constraint/C= container= context= contiguous core-spec/S= cores-per-socket= cpu-freq= cpus-per-gpu=
cpus-per-task/c= deadline= delay-boot= dependency/d= distribution/m= error/e= exclude/x= exclusive? export=
export-file= extra-node-info/B= get-user-env? gid= gpu-bind= gpu-freq= gpus/G= gpus-per-node= gpus-per-socket=
gpus-per-task= gres= gres-flags= help/h hint= hold/H ignore-pbs input/i= job-name/J= kill-on-invalid-dep=
licenses/L= mail-type= mail-user= mcs-label= mem= mem-bind= mem-per-cpu= mem-per-gpu= mincpus= network= nice?
no-kill/k? no-requeue nodefile/F= nodelist/w= nodes/N= ntasks/n= ntasks-per-core= ntasks-per-gpu=
ntasks-per-node= ntasks-per-socket= ntasks-per-tres= open-mode= output/o= overcommit/O oversubscribe/s
parsable partition/p= power= prefer= priority= profile= propagate? qos/q= quiet/Q reboot requeue? reservation=
signal= sockets-per-node= spread-job switches= tasks-per-node= test-only thread-spec= threads-per-core=
time/t= time-min= tmp= uid= usage use-min-nodes verbose/v version/V wait/W wait-all-nodes= wckey= wrap=
"""
_UP_TO_26_05 = """
autocomplete= consolidate-segments container-id= external extra= mem-update= oom-kill-step? resources=
resv-ports? runtime= segment= spread-segments stepmgr tres-bind= tres-per-task=
"""
_PYXIS = """
container-image= container-mounts= container-workdir= container-name= container-save= container-env=
container-mount-home no-container-mount-home container-remap-root no-container-remap-root container-entrypoint
no-container-entrypoint container-entrypoint-log container-writable container-readonly
"""
_SAME_AS = {"tasks-per-node": "ntasks-per-node", "cluster": "clusters", "ntasks-per-tres": "ntasks-per-gpu"}

# Most variables are SBATCH_ and the option's name; these are the rest.
_ODD_VARIABLES = {
    "SBATCH_ARRAY_INX": "array",
    "SBATCH_BURST_BUFFER": "bb",
    "SBATCH_CPU_FREQ_REQ": "cpu-freq",
    "SBATCH_MEM_PER_NODE": "mem",
    "SBATCH_SEGMENT_SIZE": "segment",
    "SBATCH_TIMELIMIT": "time",
    "SLURM_CLUSTERS": "clusters",
    "SLURM_HINT": "hint",
}
_WITH_A_VARIABLE = """
account acctg-freq batch cluster-constraint clusters constraint container container-id core-spec cpus-per-gpu
delay-boot distribution error exclusive export get-user-env gpu-bind gpu-freq gpus gpus-per-node
gpus-per-socket gpus-per-task gres gres-flags hint ignore-pbs input job-name mem-bind mem-per-cpu mem-per-gpu
network no-kill no-requeue open-mode output overcommit partition power profile qos requeue reservation signal
spread-job thread-spec threads-per-core tres-bind tres-per-task use-min-nodes wait wait-all-nodes wckey
"""
VARIABLES = {f"SBATCH_{n.upper().replace('-', '_')}": n for n in _WITH_A_VARIABLE.split()} | _ODD_VARIABLES


class OptionWord(NamedTuple):
    text: str
    origin: Origin


class Option(NamedTuple):
    name: str
    value: str
    origin: Origin


class OptionTable:
    """`tiers` are tried in turn for an abbreviation, so that a newer option spoils no older one's."""

    def __init__(self, *tiers: str) -> None:
        self.tiers: list[list[str]] = []
        self.kinds: dict[str, str] = {}
        self.letters: dict[str, str] = {}
        for tier in tiers:
            self.tiers.append([])
            for entry in tier.split():
                name, _, letter = entry.rstrip("=?").partition("/")
                self.tiers[-1].append(name)
                self.kinds[name] = entry[-1] if entry[-1] in "=?" else ""
                if letter:
                    self.letters[letter] = name

    def meanings(self, written: str) -> list[str]:
        if written in self.kinds:
            return [written]
        for tier in self.tiers:
            if found := [name for name in tier if name.startswith(written)]:
                return found
        return []

    def split(self, word: str) -> tuple[list[tuple[str, str]], bool | None]:
        """The options in a word, and whether the last takes the next word; None if nobody can say."""
        if word.startswith("--"):
            written, equals, value = word[2:].partition("=")
            names = self.meanings(written)
            if len(names) != 1:
                return [(written, value)], False if equals else None
            return [(names[0], value)], self.kinds[names[0]] == "=" and not equals
        found: list[tuple[str, str]] = []
        for at, letter in enumerate(word[1:], 2):
            name = self.letters.get(letter)
            if name is None:
                return [*found, (f"-{letter}", word[at:])], False if word[at:] else None
            if self.kinds[name]:
                return [*found, (name, word[at:])], self.kinds[name] == "=" and not word[at:]
            found.append((name, ""))
        return found, False

    def read(self, words: Sequence[OptionWord]) -> Iterator[Option]:
        """Every word must be an option or its value. One that is not in the table keeps its spelling."""
        at = 0
        while at < len(words):
            text, origin = words[at]
            at += 1
            if text == "--" and at == len(words):
                return
            if not is_option(text):
                raise refusal(f"{text!r} is not an option, nor the value of one", origin)
            found, takes_next = self.split(text)
            if takes_next is None:
                takes_next = at < len(words) and not is_option(words[at].text)
            if takes_next:
                if at == len(words):
                    raise refusal(f"{text} needs a value", origin)
                found[-1] = (found[-1][0], words[at].text)
                at += 1
            for name, value in found:
                yield Option(_SAME_AS.get(name, name), value, origin)


SBATCH = OptionTable(_SLURM_22_05, _UP_TO_26_05, _PYXIS)


def is_option(word: str) -> bool:
    return word.startswith("-") and word not in ("-", "--")


def refusal(cause: str, origin: Origin) -> InputError:
    return InputError(f"sbatch would refuse this: {cause}", origin.place, origin.line)


def from_variables(env: Mapping[str, str]) -> list[Option]:
    if VARIABLES.keys().isdisjoint(env):
        return []
    return [Option(name, env[key], Origin(key)) for key, name in VARIABLES.items() if key in env]


def check_spelling(option: Option) -> None:
    """A name that is not listed may be a plugin's or a later release's, unless it is plainly a slip."""
    name = option.name
    if name in SBATCH.kinds or name.startswith("-"):
        return
    if meanings := SBATCH.meanings(name):
        raise refusal(f"--{name} is ambiguous: --{', --'.join(meanings[:6])}", option.origin)
    for known in SBATCH.tiers[0]:
        if len(known) > 3 and _one_slip_apart(name.lower().replace("_", "-"), known):
            raise refusal(f"there is no option --{name}; did you mean --{known}?", option.origin)


def _one_slip_apart(a: str, b: str) -> bool:
    """Whether one letter was added, changed or left out, or two neighbours were swapped."""
    same = shared_length(a, b)
    a, b = a[same:], b[same:]
    return a[1:] in (b, b[1:]) or a == b[1:] or a == b[1::-1] + b[2:]
