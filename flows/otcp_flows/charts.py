"""The report's chart as a Prefect artifact."""

from prefect.artifacts import create_image_artifact

from otcp_dist.runtime.session import Result


def publish_chart(key: str, result: Result) -> None:
    """Publish coverage over time, if the result has windows. The image is inline, so it needs no host."""
    if not result.get("windows"):
        return
    from otcp_dist.report.page import chart_url

    if url := chart_url(result):
        create_image_artifact(url, key=f"{key}-chart", description="Coverage over time")
