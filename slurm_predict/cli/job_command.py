"""Commands that take `[sbatch options] SCRIPT [script arguments]` beside options of their own."""

import click

from slurm_predict.script.command_line import option_words

set_option = click.option(
    "--set", "hints", multiple=True, metavar="NAME=VALUE", help="State what the script does not show."
)
explain_option = click.option("--explain", is_flag=True, help="Show each input's origin and the arithmetic.")
job_argument = click.argument(
    "job", nargs=-1, type=click.UNPROCESSED, metavar="[SBATCH OPTIONS] SCRIPT [ARGUMENTS]"
)


class JobCommand(click.Command):
    """Ours are the options before the script that are spelt in full; the rest is `job`, untouched."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        options = [param for param in self.get_params(ctx) if isinstance(param, click.Option)]
        takes_value = {name: not o.is_flag for o in options for name in (*o.opts, *o.secondary_opts)}
        ours: list[str] = []
        theirs: list[str] = []
        at = 0
        while at < len(args):
            name, equals, _ = args[at].partition("=")
            if name in takes_value:
                count, words = 1 + (takes_value[name] and not equals), ours
            else:
                count, words = option_words(args, at), theirs
            if not count:
                break
            words += args[at : at + count]
            at += count
        return super().parse_args(ctx, [*ours, "--", *theirs, *args[at:]])
