# DEPRECATED: use metaharness.core.harness.needs
from metaharness.core.harness.needs import NEEDS_FILE as NEEDS_FILE
from metaharness.core.harness.needs import check_secrets as check_secrets
from metaharness.core.harness.needs import declared_needs as declared
from metaharness.core.harness.needs import describe_needs as listed
from metaharness.core.harness.needs import granted_needs as granted
from metaharness.core.harness.needs import secret_values as secret_values

__all__ = ["NEEDS_FILE", "check_secrets", "declared", "granted", "listed", "secret_values"]
