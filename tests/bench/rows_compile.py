"""The rows of the compile benchmark."""

import statistics
from collections.abc import Sequence

from compile_sample import CASES, PYTHONS, Case, Unit, sample, unit_file
from compile_site import BUILDML, PLAIN, Build, Cell, CompileSite, Repository
from site_under_test import row

from harness.ctl import Json

# Unrolled rounds for about 6 s and 16 s of CPU, with two architectures.
HEAVY_ROUNDS = {"cu": 192, "hip": 384}
HEAVIEST_ROUNDS = 768
# The largest come together, so two compilers at once would not fit in 2 GiB.
TABLE_MIB = (400, 200, 1500, 1300, 300, 200, 600, 1000, 200, 400, 300, 800, 200, 300, 600, 400, 200)
MORE_ARCHITECTURES = {
    "cu": {"CUDA_ARCHS": "80 90 86"},
    "hip": {"HIP_ARCHS": "gfx90a gfx1030 gfx908"},
}
COMPILERS = {"cu": "nvcc", "hip": "hipcc"}


def check(cell: Cell, plain: Cell, names: Sequence[str] = ("output", "gpu", "program")) -> str:
    """Empty if the linked program is the plain build's, or else a remark. buildml's must be."""
    differing = ", ".join(name for name in names if cell.results[name] != plain.results[name])
    if differing and cell.tool == BUILDML:
        raise AssertionError(f"buildml's build differs from the plain one in: {differing}")
    return f" (**differs** in: {differing})" if differing else ""


def counts(build: Build) -> str:
    hits, misses = build.cell.hits_and_misses
    text = f"{hits} hits, {misses} misses"
    if build.cell.tool == BUILDML and build.count("uncached"):
        text += f", uncached: {build.cell.attempt['outcome']['compile']['uncached_reasons']}"
    return text


def figure(build: Build, plain: Build) -> str:
    return f"{build.seconds:.1f} s; {counts(build)}{check(build.cell, plain.cell)}"


def compiled_steps(build: Build) -> int:
    return build.count("device_steps") - build.count("cached_device_steps")


def median_seconds(builds: Sequence[Build]) -> float:
    return statistics.median(build.seconds for build in builds)


class Rows:
    def __init__(self, site: CompileSite, peers: Sequence[str], scale: float, repeats: int) -> None:
        self.site = site
        self.peers = peers
        self.scale = scale
        self.repeats = repeats
        self._cases: dict[tuple[str, str], Cell] = {}

    def units(self, count: int, ending: str, size: int) -> list[Unit]:
        """A scale above 1 makes more units, and one below 1 also makes them smaller."""
        unit = Unit(ending, max(round(size * min(self.scale, 1)), 30 if ending == "cc" else 1))
        return [unit] * max(round(count * self.scale), 1)

    def cases(self) -> None:
        for case in CASES:
            for tool in (BUILDML, *self.peers):
                cell = self._try(case, tool)
                hits, misses = cell.hits_and_misses
                right = cell.results["output"] == case.expected
                used = ("partly a hit" if misses else "hit") if hits else "miss"
                text = (
                    f"{'right' if right else '**stale**'}; {used if hits + misses else 'uncached'}"
                )
                if tool != BUILDML:
                    row(f"{case.title}: {tool}", text)
                elif case.edit:
                    row(f"{case.title}: {tool}", text, "right", right)
                else:
                    row(f"{case.title}: {tool}", text, "a hit", right and hits == 1)

    def _try(self, case: Case, tool: str) -> Cell:
        """The case's second build."""
        if (case.title, tool) not in self._cases:
            repository = Repository(self.site, tool, case.files)
            with self.site.fresh_agents():
                repository.build_on_fleet()
                repository.write(case.edit)
                self._cases[case.title, tool] = repository.build_on_fleet().cell
        return self._cases[case.title, tool]

    def _is_correct(self, tool: str) -> bool:
        edits = (case for case in CASES if case.edit)
        return all(self._try(case, tool).results["output"] == case.expected for case in edits)

    def warm(self) -> None:
        """A cold build with each tool, then one with nothing changed, then with one kernel."""
        changed = self.units(1, "cu", HEAVY_ROUNDS["cu"])[0]
        units = [changed, *self.units(29, "cu", 2), *self.units(10, "hip", 2)]
        units += self.units(3, "cc", 100)
        files, edit = sample(units), unit_file(0, changed, edit=1)

        repository = Repository(self.site, PLAIN, files)
        kept: Json = {"caches": {"build": "build"}}
        with self.site.fresh_agents():
            plain = repository.build_on_fleet(kept)
            repository.write(edit)
            again = "touch build/*.o; rm build/unit0.cu.o; bash -eo pipefail build.sh"
            floors = [repository.build_on_fleet(kept | {"run": again}) for _ in range(self.repeats)]
        floor = median_seconds(floors)
        row(
            f"{len(units) + 1} units: no cache",
            f"{plain.seconds:.1f} s; {plain.cpu_seconds:.0f} s of CPU",
        )
        row("One unit and the link: no cache", f"{floor:.1f} s")

        cold, warm, one = {}, {}, {}
        for tool in (BUILDML, *self.peers):
            repository = Repository(self.site, tool, files)
            first = repository.build()
            row(f"Cold: {tool}", figure(first, plain))
            second = repository.build()
            row(f"Nothing changed, fresh agent: {tool}", figure(second, plain))
            repository.write(edit)
            third = repository.build()
            row(f"One kernel changed, fresh agent: {tool}", figure(third, floors[0]))
            cold[tool], warm[tool], one[tool] = first.seconds, second.seconds, third.seconds

        gain = min(plain.seconds, cold[BUILDML]) / warm[BUILDML]
        row("Nothing changed, against cold", f"{gain:.1f} times faster", "10 times", gain >= 10)
        for tool in self.peers:
            share = warm[BUILDML] / warm[tool]
            text = f"{share:.2f} times its time"
            if self._is_correct(tool):
                row(f"Nothing changed, against {tool}", text, "no slower", share <= 1)
            else:
                row(f"Nothing changed, against {tool}, which returns stale objects", text)
        share = one[BUILDML] / floor
        title = "One kernel changed, against that unit and the link"
        row(title, f"{share:.2f} times", "1.25 times", share <= 1.25)

    def heavy(self) -> None:
        """The cost of a cold build, and then of one more architecture."""
        for ending, count in (("cu", 4), ("hip", 2)):
            units = self.units(count, ending, HEAVY_ROUNDS[ending])
            self._heavy(units, COMPILERS[ending], {"env": MORE_ARCHITECTURES[ending]})

    def _heavy(self, units: Sequence[Unit], compiler: str, more: Json) -> None:
        repositories: dict[str, Repository] = {}
        cold: dict[str, list[Build]] = {}
        for tool in (*(PLAIN, BUILDML) * self.repeats, *self.peers):
            repositories[tool] = Repository(self.site, tool, sample(units))
            cold.setdefault(tool, []).append(repositories[tool].build())
        plain = cold[PLAIN][0]
        each = plain.cpu_seconds / len(units)
        title = f"Cold, {len(units)} {compiler} units of {each:.1f} s"
        for tool, builds in cold.items():
            cost = median_seconds(builds) / median_seconds(cold[PLAIN]) - 1
            text = ", ".join(
                f"{build.seconds:.1f} s{check(build.cell, plain.cell)}" for build in builds
            )
            text += "" if tool == PLAIN else f"; {cost:+.0%}"
            if tool == BUILDML:
                row(f"{title}: {tool}", text, "+10%", cost <= 0.1)
            else:
                row(f"{title}: {tool}", text)

        title = "The same with a third architecture, fresh agent"
        plain = repositories.pop(PLAIN).build(more)
        row(f"{title}: {PLAIN}", f"{plain.seconds:.1f} s")
        for tool, repository in repositories.items():
            build = repository.build(more)
            if tool != BUILDML:
                row(f"{title}: {tool}", figure(build, plain))
                continue
            steps, compiled = build.count("device_steps"), compiled_steps(build)
            text = f"{figure(build, plain)}; {compiled} of {steps} device steps compiled"
            row(f"{title}: {tool}", text, "only that architecture", 0 < 3 * compiled <= steps)

    def cells(self) -> None:
        self._cells([BUILDML])

    def peer_cells(self) -> None:
        self._cells(self.peers)

    def _cells(self, tools: Sequence[str]) -> None:
        if not tools:
            return
        units = self.units(2, "cu", HEAVIEST_ROUNDS)
        files = sample(units)
        plain = Repository(self.site, PLAIN, files).build()
        title = f"One cell, {len(units)} units of {plain.cpu_seconds / len(units):.1f} s: {PLAIN}"
        row(title, f"{plain.cpu_seconds:.1f} s of CPU")
        matrix = {"matrix": {"python": PYTHONS}, "env": {"PYTHON": "${{ matrix.python }}"}}
        for tool in tools:
            with self.site.fresh_agents(2, cpus=len(PYTHONS)):
                build = Repository(self.site, tool, files).build_on_fleet(matrix)
            assert tuple(cell.results["python"] for cell in build.cells) == PYTHONS
            remarks = "".join({check(cell, plain.cell, ("output", "gpu")) for cell in build.cells})
            share = build.cpu_seconds / plain.cpu_seconds
            title = f"{len(PYTHONS)} Python cells at once: {tool}"
            text = f"{build.cpu_seconds:.1f} s of CPU; {share:.2f} times one cell{remarks}"
            if tool != BUILDML:
                row(title, text)
                continue
            row(title, text, "2 times", share <= 2)
            once = compiled_steps(Repository(self.site, tool, files).build())
            steps = compiled_steps(build)
            text = f"{steps} steps, against {once} for one cell"
            row("The same, device code compiled", text, "once", 0 < steps <= once)

    def hosts(self) -> None:
        units = [*self.units(4, "hip", 2), *self.units(18, "cu", 2)]
        held = {"runs_on": {"cpus": 0.4, "memory": "4Gi"}}
        builds = {}
        for hosts in (1, 4):
            repository = Repository(self.site, BUILDML, sample(units))
            with self.site.fresh_agents(hosts, cpus=1):
                builds[hosts] = repository.build_on_fleet(held | {"compile": {"hosts": hosts}})
            title = f"Cold, {len(units) + 1} units, {hosts} of the agents held to 0.4 CPU"
            row(title, figure(builds[hosts], builds[1]))
        gain = builds[1].seconds / builds[4].seconds
        row("4 such agents, against one", f"{gain:.2f} times faster", "3 times", gain >= 3)

    def memory(self) -> None:
        count = max(round(len(TABLE_MIB) * self.scale), 4)
        units = [Unit("cc", TABLE_MIB[index % len(TABLE_MIB)]) for index in range(count)]
        job: Json = {"runs_on": {"cpus": 2, "memory": "2Gi"}}
        title = f"{count} units of 0.2 to 1.5 GiB in 2 GiB"

        repository = Repository(self.site, PLAIN, sample(units))
        unsafe = repository.build(job | {"env": {"MAX_JOBS": "2"}}, may_fail=True)
        row(f"{title}: no cache, MAX_JOBS=2", unsafe.failure or f"{unsafe.seconds:.1f} s")
        safe = repository.build(job | {"env": {"MAX_JOBS": "1"}})
        row(f"{title}: no cache, MAX_JOBS=1", f"{safe.seconds:.1f} s")

        repository = Repository(self.site, BUILDML, sample(units))
        for stage in ("first build", "sizes learned"):
            # An unused name changes no object, but makes every unit a miss.
            files = {path: text for path, text in sample(units).items() if path.startswith("src/")}
            repository.write(
                {path: f"{text}using Stage = char[{len(stage)}];\n" for path, text in files.items()}
            )
            build = repository.build(job, may_fail=True)
            target = "never fails; 1.5 times faster"
            if build.failure:
                row(f"{title}: buildml, {stage}", build.failure, target, False)
                continue
            assert build.count("hits") == 0
            gain = safe.seconds / build.seconds
            retries = build.count("memory_retries")
            text = f"{figure(build, safe)}; {retries} run again; {gain:.2f} times faster"
            row(f"{title}: buildml, {stage}", text, target, gain >= 1.5)
