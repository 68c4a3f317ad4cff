"""Reading debuggers' replies, and tidying their frames."""

import pytest

from stacktree.agent.deep import frames, mi
from stacktree.agent.deep.frames import NativeFrame


@pytest.mark.parametrize(
    ("symbol", "name"),
    [
        ("0x7f5d9c2a3f16", "??"),
        ("", "??"),
        ("pthread_cond_wait@@GLIBC_2.3.2", "pthread_cond_wait"),
        ("c10d::Work::wait(std::chrono::duration<long, std::ratio<1l, 1000l> >)", "c10d::Work::wait"),
        ("void gloo::(anonymous namespace)::ring<float>(int) const [clone .isra.0]", "gloo::ring"),
        ("at::Tensor::name[abi:cxx11]() const", "at::Tensor::name"),
        ("MPIDI_progress_test.constprop.0", "MPIDI_progress_test"),
        ("foo.lto_priv.0", "foo"),
        ("c10d::wait<std::vector<at::Ten", "c10d::wait"),
        ("run(int)::{lambda(int&)#1}::operator()(int&) const", "run::{lambda#1}::operator"),
        ("std::ostream& operator<< <char>(std::ostream&)", "operator"),
        ("operator new(unsigned long)", "operator new"),
        ("ncclDevKernel_SendRecv(ncclDevKernelArgsStorage<4096ul>)<<<(16,1,1),(512,1,1)>>>", "ncclDevKernel_SendRecv"),
        ('gemm<float, 2>(n=4, token="secret (a")', "gemm"),
        ("login(password=0x1 <buffer> 'hunter2", "login"),
    ],
)
def test_names(symbol, name):
    assert frames.name(symbol) == name


def test_tidying_keeps_python_and_what_is_waited_in():
    script = NativeFrame("main", "train.py", 3, "python")
    stack = [
        NativeFrame("_start", "python3.12"),
        NativeFrame("??", "libc.so.6"),
        script,
        NativeFrame("_PyObject_MakeTpCall", "libpython3.12.so.1.0"),
        NativeFrame("pybind11::cpp_function::dispatcher", "libtorch_python.so"),
        *[NativeFrame("??", "libcuda.so.1")] * 5,
        NativeFrame("PyThread_acquire_lock_timed", "python3.12"),
        NativeFrame("sem_wait", "libc.so.6"),
        NativeFrame("??", "libc.so.6"),
    ]
    assert [frame.function for frame in frames.tidy(stack)] == ["main", "??", "PyThread_acquire_lock_timed", "sem_wait"]


def test_a_reply_is_read_with_its_nesting_and_escapes():
    line = r'12^done,stack=[frame={func="a\"],}b",args=[]},frame={func="caf\303\251\\"}],ids=["1","2"]'
    fields = {"stack": [{"func": 'a"],}b', "args": []}, {"func": "café\\"}], "ids": ["1", "2"]}
    assert mi.parse(line) == ("12", "^done", fields)


@pytest.mark.parametrize("line", ["(gdb) ", r'~"No CUDA kernels.\n"', '&"*stopped"', ""])
def test_console_text_is_no_reply(line):
    assert mi.parse(line) is None
