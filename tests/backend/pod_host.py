"""`python pod_host.py HOST PORT COMMAND [-- COMMAND ...]`: run speechpt's commands as one host of a simulated pod.

XLA's CPU client cannot span processes, so each host simulates every device. Only torch_xla is altered: it reports the
host's own devices, and sends each host's row i to that host's i-th device, as it does on a pod.
"""

import itertools
import os
import sys
from importlib import import_module

import torch
import torch.distributed as dist

DEVICES_OF_HOST = [[2, 3, 6, 7], [0, 1, 4, 5]]


def become_host(host, port):
    os.environ.update(CPU_NUM_DEVICES="8", MASTER_ADDR="127.0.0.1", MASTER_PORT=port)
    import torch_xla
    import torch_xla.core.xla_model as xm
    from torch_xla import runtime

    runtime.process_index = lambda: host
    runtime.process_count = lambda: len(DEVICES_OF_HOST)
    runtime.addressable_runtime_device_count = lambda: len(DEVICES_OF_HOST[host])
    torch_xla._XLAC._xla_get_runtime_devices = lambda: [f"CPU:{device}" for device in DEVICES_OF_HOST[host]]
    send = xm.send_cpu_data_to_device

    def send_every_hosts_rows(rows, device, sharding):
        assert sharding.minibatch
        rows_of_host = [None] * len(DEVICES_OF_HOST)
        dist.all_gather_object(rows_of_host, rows)
        by_device = torch.cat(rows_of_host)[torch.tensor(DEVICES_OF_HOST).flatten().argsort()]
        return send(by_device, device, sharding)

    xm.send_cpu_data_to_device = send_every_hosts_rows


if __name__ == "__main__":
    become_host(int(sys.argv[1]), sys.argv[2])
    for is_separator, words in itertools.groupby(sys.argv[3:], "--".__eq__):
        command, *arguments = words
        if not is_separator and (status := import_module(f"speechpt.{command}").main(arguments)):
            sys.exit(status)
