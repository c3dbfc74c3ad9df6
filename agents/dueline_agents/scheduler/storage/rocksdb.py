"""A partition's table on RocksDB: a local copy of its changelog, with the indexes that are derived from it."""

import contextlib
import shutil
from collections.abc import Callable
from functools import partial
from pathlib import Path

from rocksdict import (
    BlockBasedOptions,
    Cache,
    DBCompressionType,
    Options,
    Rdict,
    ReadOptions,
    WriteBatch,
    WriteBufferManager,
    WriteOptions,
)

from dueline.core import Writes, end_of
from dueline_agents.scheduler.ports import StoreError
from dueline_agents.scheduler.storage.folder import StateFolder
from dueline_topics.limits import MIB


def store_options(cache_bytes: int, write_buffer_bytes: int) -> Options:
    """The stores that are opened with one such object share its memory."""
    blocks = BlockBasedOptions()
    blocks.set_block_cache(Cache(cache_bytes))
    blocks.set_bloom_filter(10, False)
    blocks.set_cache_index_and_filter_blocks(True)
    blocks.set_pin_l0_filter_and_index_blocks_in_cache(True)
    options = Options(raw_mode=True)
    options.create_if_missing(True)
    options.set_block_based_table_factory(blocks)
    options.set_write_buffer_manager(WriteBufferManager(write_buffer_bytes, False))
    options.set_write_buffer_size(min(16 * MIB, write_buffer_bytes))
    options.set_memtable_prefix_bloom_ratio(0.02)
    options.set_memtable_whole_key_filtering(True)
    options.set_compression_type(DBCompressionType.lz4())
    options.set_target_file_size_base(16 * MIB)
    options.set_max_open_files(128)
    options.set_keep_log_file_num(2)
    options.set_max_log_file_size(MIB)
    # Every timer is deleted in the end, and seeks slow down badly on long runs of deleted keys.
    options.add_compact_on_deletion_collector_factory(100_000, 50_000, 0.0)
    return options


class RocksStore:
    """The `Store` port. rocksdict raises a bare `Exception` when the disk fails."""

    def __init__(self, path: Path, options: Options) -> None:
        self._unlogged = WriteOptions()
        # The changelog is the write-ahead log. A crash rolls the rows and their position back together.
        self._unlogged.disable_wal = True  # type: ignore[assignment,method-assign]
        try:
            # Reopening ignores the shared cache unless the column family is named.
            self._db = Rdict(str(path), options, column_families={"default": options})
        except Exception as error:
            raise StoreError(str(error)) from None

    def get(self, key: bytes) -> bytes | None:
        try:
            value: bytes | None = self._db.get(key)
        except Exception as error:
            raise StoreError(str(error)) from None
        return value

    def scan(self, start: bytes, end: bytes, limit: int) -> list[bytes]:
        # The iterator only points at the bound, so `bounds` must outlive it.
        bounds = ReadOptions()
        bounds.set_iterate_upper_bound(end)
        keys: list[bytes] = []
        try:
            cursor = self._db.iter(bounds)
            try:
                cursor.seek(start)
                while len(keys) < limit and cursor.valid():
                    keys.append(cursor.key())
                    cursor.next()
                cursor.status()  # An error ends the iteration quietly.
            finally:
                del cursor  # While it lives, closing the store keeps the file lock.
        except Exception as error:
            raise StoreError(str(error)) from None
        return keys

    def prepare(self, writes: Writes) -> Callable[[Writes], None]:
        batch = WriteBatch(raw_mode=True)
        _add(batch, writes)
        return partial(self._write, batch)

    def clear(self, prefix: bytes) -> None:
        if self.scan(prefix, end_of(prefix), 1):
            try:
                self._db.delete_range(prefix, end_of(prefix), self._unlogged)
            except Exception as error:
                raise StoreError(str(error)) from None

    def close(self) -> None:
        """Flushes if it can. What it cannot flush is read from the changelog again."""
        with contextlib.suppress(Exception):
            self._db.close()

    def _write(self, batch: WriteBatch, more: Writes) -> None:
        _add(batch, more)
        try:
            self._db.write(batch, self._unlogged)
        except Exception as error:
            raise StoreError(str(error)) from None


class RocksDisk:
    """The `Disk` port, with one database for each partition in the state folder."""

    def __init__(self, folder: StateFolder, options: Options) -> None:
        self._folder = folder
        self._options = options

    def __str__(self) -> str:
        return str(self._folder.path)

    def stored(self) -> list[int]:
        return self._folder.stored()

    def open(self, number: int) -> RocksStore:
        return RocksStore(self._folder.store_path(number), self._options)

    def remove(self, number: int) -> None:
        shutil.rmtree(self._folder.store_path(number), ignore_errors=True)


def _add(batch: WriteBatch, writes: Writes) -> None:
    put, delete = batch.put, batch.delete
    # RocksDB takes ascending keys several times as fast as random ones.
    for key in sorted(writes):
        if (value := writes[key]) is None:
            delete(key)
        else:
            put(key, value)
