"""Ray and Spark on this machine, on loopback only, for the tests and the benchmarks."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from unittest import mock

RAY_SETTINGS = {
    "RAY_USAGE_STATS_ENABLED": "0",
    # Otherwise a node detects its IP address from the route to a public DNS server.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "RAY_DATA_DISABLE_PROGRESS_BARS": "1",
}


@contextmanager
def local_ray(nodes: int, cpus: int, object_store_bytes: int = 300 << 20) -> Iterator[None]:
    """Run a Ray cluster whose nodes each have `cpus` CPUs and `object_store_bytes` of storage."""
    with mock.patch.dict(os.environ, RAY_SETTINGS):
        import ray
        from ray._private.node import Node
        from ray.cluster_utils import Cluster

        if ray._private.ray_constants.ENABLE_RAY_CLUSTER:
            raise RuntimeError("Ray was imported before it could be restricted to loopback")
        # Even with reporting off, the API server queries cloud metadata addresses.
        with mock.patch.object(Node, "start_api_server"):
            cluster = Cluster()
            node_resources: dict[str, Any] = {
                "num_cpus": cpus,
                "object_store_memory": object_store_bytes,
            }
            try:
                for _ in range(nodes):
                    cluster.add_node(
                        node_ip_address="127.0.0.1", include_dashboard=False, **node_resources
                    )
                ray.init(address=cluster.address, _node_ip_address="127.0.0.1", log_to_driver=False)
                yield
            finally:
                ray.shutdown()
                cluster.shutdown()


@contextmanager
def local_spark(executors: int, cores: int) -> Iterator[Any]:
    """Run a Spark session in which each executor is a separate process."""
    settings = {
        "SPARK_LOCAL_IP": "127.0.0.1",
        "SPARK_LOCAL_HOSTNAME": "localhost",
        "PYSPARK_PYTHON": sys.executable,
    }
    with mock.patch.dict(os.environ, settings):
        from pyspark.sql import SparkSession

        session = (
            SparkSession.builder.master(f"local-cluster[{executors},{cores},2048]")
            .config("spark.driver.host", "127.0.0.1")
            .config("spark.driver.bindAddress", "127.0.0.1")
            .config("spark.executor.memory", "2g")
            .config("spark.ui.enabled", "false")
            .config("spark.ui.showConsoleProgress", "false")
            .getOrCreate()
        )
        try:
            yield session
        finally:
            session.stop()
