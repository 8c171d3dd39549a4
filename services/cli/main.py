"""The root command: it registers the subcommands, and configures logging and signal handling."""

import logging
import signal
import sys
from pathlib import Path

import click

from threadcred.services.cli import dead_letters, errors, feeds, files, local, operations, services, training
from threadcred.services.runtime import logs, tuning
from threadcred.stream.shutdown import exit_process


@click.group(
    cls=errors.ErrorReportingGroup, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110}
)
@click.version_option(package_name="threadcred")
@click.option("--home", type=click.Path(path_type=Path), hidden=True)  # read by `options.home`
@click.pass_context
def main(ctx: click.Context, home: Path | None) -> None:
    """Credibility badges for stories on social media, re-scored as replies arrive.

    New here? Run `threadcred demo`.
    """
    tuning.configure_process()
    logs.configure_logging(ctx.invoked_subcommand)
    # kafka-python logs every retry. Unrecoverable errors are raised, and only those are reported.
    logging.getLogger("kafka").propagate = False
    logging.getLogger("kafka").addHandler(errors.KAFKA_ERROR_HANDLER)
    # aiokafka warns on every SASL_PLAINTEXT connection, which is either on loopback or explicitly configured.
    logging.getLogger("aiokafka.conn").addFilter(lambda record: "password in the clear" not in str(record.msg))
    exit_function = exit_process if ctx.invoked_subcommand in logs.SERVICE_COMMANDS else sys.exit
    signal.signal(signal.SIGTERM, lambda signal_number, _: exit_function(128 + signal_number))


for command in (
    command
    for module in (local, files, feeds, training, services, dead_letters, operations)
    for command in module.COMMANDS
):
    main.add_command(command)
