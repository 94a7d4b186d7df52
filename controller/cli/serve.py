"""`hitproof serve`."""

from typing import Annotated

import typer

from hitproof.controller.cli.database import database
from hitproof.controller.cli.options import MetricsHost, MetricsPort
from hitproof.controller.cli.output import start_logging

app = typer.Typer()

DEFAULT_PORT = 8470
Host = Annotated[
    str, typer.Option(help="The service's address. Any but loopback needs HITPROOF_TOKEN.")
]
Port = Annotated[
    int, typer.Option(min=0, max=65535, help="The service's port. 0 takes a free one.")
]


@app.command(rich_help_panel="Run")
def serve(
    host: Host = "127.0.0.1",
    port: Port = DEFAULT_PORT,
    metrics_port: MetricsPort = None,
    metrics_host: MetricsHost = "127.0.0.1",
) -> None:
    """Run the lookup service that gateways call. It answers only on promoted routes."""
    from hitproof.analyzer import metrics
    from hitproof.analyzer.database.engine import database_url
    from hitproof.analyzer.settings import load_settings
    from hitproof.controller.serving import access, web
    from hitproof.controller.serving.service import Service, impatient

    start_logging()
    settings, token = load_settings(), access.read_token(host)
    with access.bind(host, port) as bound, database(impatient(database_url())) as engine:
        metrics.expose(metrics_port, metrics_host)
        service = Service(engine, settings)
        try:
            web.run(web.build_app(service, token, settings.service.max_body_bytes), bound)
        finally:
            service.stop()
