"""Each GPU's own compiler, as .ci/compilers unpacks them, and what its output says of a kernel."""

import ctypes
import os
import re
import subprocess
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

BUILD = Path(__file__).resolve().parents[2] / "build"
WORK = BUILD / "compilers"

# On sm_120, a warp's HMMAs must be 16 cycles apart, and an instruction stalls for 15 at most. So another must follow
# each, and no loop can be over half HMMA. Where no useful one is at hand, that is a NOP for the 16th cycle.
WAIT = "wait"
LONGEST_STALL = 15


@dataclass
class Statistics:
    registers: int  # of 32 bits, for each thread
    spills: int  # instructions that store a register to memory, or bytes of stack
    resident: int  # warps or waves on an SM or a SIMD; 0 if the compiler does not say
    loop: Counter  # the main loop's instructions by their names; empty if there is no assembly
    multiplies: int  # how many of those are multiply-adds or matrix instructions

    @property
    def share(self):
        return self.multiplies / max(self.loop.total() - self.loop[WAIT], 1)


@dataclass(frozen=True)
class Instruction:
    name: str
    count: int = 1  # Adreno repeats instructions
    target: str | None = None  # of a branch


def main_loop(listing, multiply):
    """The innermost loop that has most of the multiply-adds. A listing holds instructions and, as strings, labels."""
    places, loops = {}, []
    for index, item in enumerate(listing):
        if isinstance(item, str):
            places[item] = index
        elif item.target in places:
            loop = Counter()
            for member in listing[places[item.target] : index + 1]:
                if not isinstance(member, str):
                    loop[member.name] += member.count
            loops.append((loop, sum(count for name, count in loop.items() if re.match(multiply, name))))
    most = max((multiplies for _, multiplies in loops), default=0)
    rich = [(loop, multiplies) for loop, multiplies in loops if 2 * multiplies > most]
    return min(rich, key=lambda pair: pair[0].total(), default=(Counter(), 0))


def run(command, env=None):
    result = subprocess.run(command, env=env, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, check=False)
    assert result.returncode == 0, f"{command}: {result.stdout[-2000:]}"
    return result.stdout


class Nvidia:
    """NVRTC, with the options that src/backends/cuda/nvrtc.c gives it. It runs ptxas."""

    def __init__(self, architecture, shared_kib, threads):
        self.architecture, self.shared_bytes, self.threads = architecture, shared_kib << 10, threads
        self.device, self.environment = f"sm_{architecture}", None

    def compile(self, stem, launch):
        library = WORK / "cuda/lib"
        ctypes.CDLL(str(min(library.glob("libnvrtc-builtins.so.*"))))
        nvrtc, program, size = ctypes.CDLL(str(library / "libnvrtc.so.13")), ctypes.c_void_p(), ctypes.c_size_t()
        source = stem.with_suffix(".cu").read_bytes()
        options = [f"-arch={self.device}{'a' if self.architecture == 90 else ''}".encode(), b"-std=c++17", b"-w"]
        nvrtc.nvrtcCreateProgram(ctypes.byref(program), source, b"kernel.cu", 0, None, None)
        failed = nvrtc.nvrtcCompileProgram(program, len(options), (ctypes.c_char_p * len(options))(*options))
        part = "ProgramLog" if failed else "CUBIN"
        getattr(nvrtc, f"nvrtcGet{part}Size")(program, ctypes.byref(size))
        output = ctypes.create_string_buffer(size.value)
        getattr(nvrtc, f"nvrtcGet{part}")(program, output)
        nvrtc.nvrtcDestroyProgram(ctypes.byref(program))
        assert not failed, f"{stem}.cu: {output.value.decode()}"
        stem.with_suffix(".cubin").write_bytes(output.raw)
        tools = WORK / "cuda/bin"
        parts = ["-res-usage", "-sass"] if launch.is_main else ["-res-usage"]  # disassembly is slow
        threads = re.search(rb"#define GROUP_SIZE (\d+)", source)[1].decode()
        return f"THREADS:{threads}\n" + run(
            [tools / "cuobjdump", *parts, stem.with_suffix(".cubin")], {"PATH": str(tools)}
        )

    def read(self, text, launch):
        usage = {name: int(value) for name, value in re.findall(r"\b(THREADS|REG|STACK|SHARED):(\d+)", text)}
        listing, must_wait = [], False
        pattern = r"/\*([0-9a-f]{4,})\*/\s+(?:@\S+ +)?(\w+)([^;]*);\s+/\* \w+ \*/\s+/\* (\w+) \*/"
        for address, name, rest, high_word in re.findall(pattern, text):
            target = re.search(r"0x([0-9a-f]+)", rest) if name == "BRA" else None
            counted = WAIT if name == "NOP" and must_wait else name
            listing += [address.lstrip("0"), Instruction(counted, target=target and target[1])]
            must_wait = name == "HMMA" and int(high_word, 16) >> 41 & 15 == LONGEST_STALL
        warps = usage["THREADS"] // 32
        shared = usage["SHARED"] + launch.dynamic_shared_bytes
        if self.architecture in range(80, 90):  # later ones count the driver's own KiB as static
            shared += 1024
        register_warps = 4 * (16384 // (32 * (-(-usage["REG"] // 8) * 8)))  # an SM has four files, given out in eights
        groups = min(self.threads // 32 // warps, register_warps // warps, self.shared_bytes // max(shared, 1))
        matrices = any(not isinstance(item, str) and item.name in ("HMMA", "HGMMA") for item in listing)
        return Statistics(
            usage["REG"], usage["STACK"], groups * warps, *main_loop(listing, "HG?MMA" if matrices else "FFMA")
        )


def mesa_statistics(text):
    return {name: int(value) for name, value in re.findall(r"^statistic (.*)=(\d+)$", text, re.M)}


class Desktop:
    """A driver of Mesa's for the host, on a shim. kiln opens it as any other device."""

    device = "vulkan"

    def __init__(self, driver, shim, **settings):
        root = WORK / "amd64"
        libraries = root / "usr/lib/x86_64-linux-gnu"
        self.command = [root / "pipeline_statistics", libraries / f"libvulkan_{driver}.so"]
        self.environment = {
            **os.environ,
            "LD_PRELOAD": str(root / shim),
            "LD_LIBRARY_PATH": str(libraries),
            "VK_DRIVER_FILES": str(root / f"usr/share/vulkan/icd.d/{driver}_icd.json"),
            "VK_INSTANCE_LAYERS": "",
            "NODEVICE_SELECT": "1",
            "MESA_SHADER_CACHE_DISABLE": "true",
            **settings,
        }

    def compile(self, stem, launch):
        return run([*self.command, str(launch.subgroup_size), stem.with_suffix(".spv")], self.environment)


class Radeon(Desktop):
    def __init__(self, chip):
        super().__init__("radeon", "usr/lib/x86_64-linux-gnu/libamdgpu_noop_drm_shim.so", AMDGPU_GPU_ID=chip)

    def read(self, text, launch):
        figures, listing = mesa_statistics(text), []
        for label, name, target in re.findall(r"^(BB\d+):|^\t(\w+) *(BB\d+)?", text, re.M):
            listing.append(label or Instruction(re.sub(r"_e(32|64)$", "", name), target=target or None))
        multiply = "v_wmma" if "v_wmma" in text else "v_(pk_|dual_)?(fma|mad_mix|dot2)"
        spills = figures["Spilled VGPRs"] + figures["Spilled SGPRs"] + figures["Scratch size"]
        return Statistics(figures["VGPRs"], spills, figures["Subgroups per SIMD"], *main_loop(listing, multiply))


class Intel(Desktop):
    def __init__(self, pci_id):
        super().__init__("intel", "i915_shim.so", I915_SHIM_DEVICE=pci_id)

    def read(self, text, launch):
        figures, listing = mesa_statistics(text), []
        for label, name, rest in re.findall(r"^(LABEL\d+):|^(?:\([+-]f\S+\) +)?([a-z][a-z0-9]*)[. (](.*)", text, re.M):
            target = re.search(r"LABEL\d+", rest) if name == "while" else None
            listing.append(label or Instruction(name, target=target and target[0]))
        registers = figures["Max live registers"] * 8 // figures["Subgroup size"]
        return Statistics(
            registers, figures["Spill Count"] + figures["Scratch Memory Size"], 0, *main_loop(listing, "mad|dpas")
        )


class Phone:
    """A driver of Mesa's for arm64, under qemu. Its GPU is described in cards.c."""

    environment = None

    def __init__(self, device, driver, **settings):
        root = WORK / "arm64"
        libraries = root / "usr/lib/aarch64-linux-gnu"
        self.device = device
        self.settings = {"PATH": os.environ["PATH"], "MESA_SHADER_CACHE_DISABLE": "true", **settings}
        self.command = [
            *("qemu-aarch64", "-L", root, "-E", f"LD_LIBRARY_PATH={libraries}:{root}/lib/aarch64-linux-gnu"),
            *("-E", f"LD_PRELOAD={libraries}/lib{driver}_noop_drm_shim.so"),
            *(root / "pipeline_statistics", libraries / f"libvulkan_{driver}.so"),
        ]

    def compile(self, stem, launch):
        return run([*self.command, str(launch.subgroup_size), stem.with_suffix(".spv")], self.settings)


class Adreno(Phone):
    def __init__(self, model):
        super().__init__(f"adreno{model}", "freedreno", FD_GPU_ID=model)

    def read(self, text, launch):
        figures, listing = mesa_statistics(text), []
        for label, flags, name, rest in re.findall(
            r"^(l\d+):|^((?:\([^)]*\) ?)*)(?!statistic|module)([a-z][\w.]*)(.*)", text, re.M
        ):
            repeats, target = re.search(r"rpt(\d)", flags), re.search(r"#(l\d+)", rest)
            listing.append(label or Instruction(name, int(repeats[1]) + 1 if repeats else 1, target and target[1]))
        registers = 4 * figures["Registers used"]
        return Statistics(
            registers, figures["STP Count"], figures["Max Waves Per Core"], *main_loop(listing, r"mad\.f")
        )


class Mali(Phone):
    def __init__(self):
        settings = {"PAN_I_WANT_A_BROKEN_VULKAN_DRIVER": "1", "BIFROST_MESA_DEBUG": "shaderdb"}
        super().__init__("g52", "panfrost", PAN_GPU_ID="7212", **settings)

    def read(self, text, launch):
        """Its compiler gives a thread 64 registers, or 32 and twice the threads."""
        threads, spills = map(int, re.findall(r"(\d+) threads.* (\d+):\d+ spills", text)[-1])
        return Statistics(64 // threads, spills, threads, Counter(), 0)


GPUS = {
    "sm_75": Nvidia(75, shared_kib=64, threads=1024),
    "sm_86": Nvidia(86, shared_kib=100, threads=1536),
    "sm_89": Nvidia(89, shared_kib=100, threads=1536),
    "sm_90": Nvidia(90, shared_kib=228, threads=2048),
    "sm_120": Nvidia(120, shared_kib=100, threads=1536),
    "navi21": Radeon("navi21"),
    "navi31": Radeon("navi31"),
    "kbl": Intel("5917"),
    "tgl": Intel("9a49"),
    "dg2": Intel("56a0"),
    "adreno740": Adreno("740"),
    "g52": Mali(),
}
