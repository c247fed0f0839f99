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
    """Takes our options, if spelt in full before the script, and leaves all other words in `job`."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        if args[:1] == ["--as-sbatch"]:  # the shim calls us, and every other word is sbatch's
            return super().parse_args(ctx, [args[0], "--", *args[1:]])
        options = [param for param in self.get_params(ctx) if isinstance(param, click.Option)]
        takes_value = {name: not o.is_flag for o in options for name in (*o.opts, *o.secondary_opts)}
        ours: list[str] = []
        theirs: list[str] = []
        at = 0
        while at < len(args):
            name, equals, _ = args[at].partition("=")
            if name in takes_value:
                count = 2 if takes_value[name] and not equals else 1
                ours += args[at : at + count]
            else:
                count = option_words(args, at)
                if count == 0:  # sbatch's options end here
                    break
                theirs += args[at : at + count]
            at += count
        return super().parse_args(ctx, [*ours, "--", *theirs, *args[at:]])
