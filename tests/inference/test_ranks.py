from concurrent.futures import ThreadPoolExecutor
from threading import Barrier
from types import SimpleNamespace

from speechpt.inference.ranks import on_all_ranks


def test_each_of_two_ranks_reads_half_of_the_audio_and_gets_every_result():
    samples, barrier, sent, read = [900, 100, 500, 300, 200, 400, 600], Barrier(2, timeout=30), {}, {}

    def rank(index):
        def gather(value):
            sent[index] = value
            barrier.wait()
            return [sent[0], sent[1]]

        def work(rows):
            read[index] = list(rows)
            return map(str, rows)

        backend = SimpleNamespace(devices=2, ranks=SimpleNamespace(count=2, index=index, gather=gather))
        return list(on_all_ranks(backend, range(7), samples, work))

    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(rank, (0, 1))) == [list("0123456")] * 2
    assert [sum(samples[row] for row in rows) for rows in read.values()] == [1500, 1500]
