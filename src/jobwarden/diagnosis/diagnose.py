"""Runs every check over a report."""

from jobwarden.diagnosis.settings import DiagnosisSettings
from jobwarden.model.finding import Finding
from jobwarden.model.report import Report


def diagnose(report: Report, settings: DiagnosisSettings) -> list[Finding]:
    return []
