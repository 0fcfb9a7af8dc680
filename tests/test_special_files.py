"""Saving to and loading from open files, file descriptors and pipes."""

import os
import signal
import tempfile
import threading

import ftrs
import pytest
from helpers import serialize_model


def test_file_open_for_writing_is_saved_in_place(model):
    with tempfile.NamedTemporaryFile() as file:
        model.save_model(file.name)
        assert file.read() == serialize_model(model)
        # A second save must not truncate the weights of a model that was loaded with mmap=True.
        mapped = ftrs.load_model(file.name, mmap=True)
        mapped.save_model(file.name)
        assert serialize_model(mapped) == serialize_model(model)
    with tempfile.TemporaryFile() as file:
        model.save_model(f"/dev/fd/{file.fileno()}")
        file.seek(0)
        assert file.read() == serialize_model(model)


def test_open_reader_still_sees_the_old_contents(model, tmp_path):
    (tmp_path / "model").write_bytes(b"old")
    with open(tmp_path / "model", "rb") as reader:
        model.save_model(tmp_path / "model")
        assert reader.read() == b"old"


def test_sigint_interrupts_a_load_blocked_on_a_pipe(model):
    read_descriptor, write_descriptor = os.pipe()
    main_thread_id = threading.get_ident()

    def send_interrupt():
        # This exceeds the pipe's capacity, so the write returns only after the load has started.
        with open(write_descriptor, "wb", closefd=False) as pipe:
            pipe.write(serialize_model(model)[:300_000])
        signal.pthread_kill(main_thread_id, signal.SIGINT)

    threading.Thread(target=send_interrupt).start()
    with pytest.raises(KeyboardInterrupt):
        ftrs.load_model(f"/dev/fd/{read_descriptor}")
    os.close(read_descriptor)
    os.close(write_descriptor)
