import pytest

from deile.testing.contracts import ToolchainContract

pytestmark = pytest.mark.slow

HEADER = "cmake_minimum_required(VERSION 3.16)\nproject(sample NONE)\n"
PASSING = "add_test(NAME passes COMMAND true)\n"
C_TESTS = """file(GLOB sources *.c)
foreach(source ${sources})
  get_filename_component(name ${source} NAME_WE)
  add_executable(${name} ${source})
  target_link_libraries(${name} larger)
  add_test(NAME ${name} COMMAND ${name})
endforeach()
"""


def counts(ran):
    assert ran.stdout, ran.stderr
    return {outcome: count for outcome, count in ran.result["tests"].items() if count}


def toolchains(ran):
    return [suite["toolchain"] for suite in ran.result["suites"]]


@pytest.fixture(autouse=True)
def _tools(needs):
    needs("cmake")
    needs("make")
    needs("cc")


class TestCMake(ToolchainContract):
    name = "cmake"
    project = {  # noqa: RUF012
        "CMakeLists.txt": HEADER.replace("NONE", "C")
        + "add_library(larger larger.c)\nenable_testing()\nadd_subdirectory(tests)\n",
        "larger.c": "int larger(int a, int b) { return a; }\n",
        "tests/CMakeLists.txt": C_TESTS,
        "tests/first.c": "int larger(int, int);\nint main(void) { return larger(2, 1) != 2; }\n",
    }
    failing_test = {"tests/second.c": "int larger(int, int);\nint main(void) { return larger(1, 2) != 2; }\n"}  # noqa: RUF012
    fix = {"larger.c": "int larger(int a, int b) { return a > b ? a : b; }\n"}  # noqa: RUF012


def test_the_projects_option_is_turned_on_and_a_makefiles_demo_is_not_run(workspace):
    options = """option(Sample_BuildTests "Build the tests (all of them)" OFF)
        option(SAMPLE_FUZZ_TESTS "" OFF)
        if(SAMPLE_FUZZ_TESTS)
          message(FATAL_ERROR "needs a fuzzer")
        endif()
        if(Sample_BuildTests)
          add_subdirectory(checks)
        endif()
    """
    workspace.commit(
        {
            "CMakeLists.txt": HEADER + options,
            "checks/CMakeLists.txt": "project(checks NONE)\nenable_testing()\n" + PASSING,
            "Makefile": "test:\n\tfalse\n",
        }
    )
    ran = workspace.deile("verify", "--json")
    assert (ran.code, toolchains(ran), counts(ran)) == (0, ["cmake"], {"passed": 1})


def test_a_test_whose_program_is_missing_is_an_error_and_not_a_skip(workspace):
    tests = """add_test(NAME fails COMMAND false)
        add_test(NAME missing COMMAND never-built)
        add_test(NAME disabled COMMAND false)
        set_tests_properties(disabled PROPERTIES DISABLED ON)
        add_test(NAME skips COMMAND false)
        set_tests_properties(skips PROPERTIES SKIP_RETURN_CODE 1)
    """
    workspace.commit({"CMakeLists.txt": HEADER + "include(CTest)\n" + PASSING + tests})
    assert counts(workspace.deile("verify", "--json")) == {"passed": 1, "failed": 1, "error": 1, "skipped": 2}


def test_fetched_content_is_kept_and_the_bases_cached_settings_are_not(workspace):
    def list_file(program):
        return f"""{HEADER}include(FetchContent)
            FetchContent_Declare(data URL ${{CMAKE_SOURCE_DIR}}/data.tar)
            FetchContent_MakeAvailable(data)
            set(PROGRAM {program} CACHE STRING "")
            enable_testing()
            add_test(NAME fetched COMMAND test -f ${{data_SOURCE_DIR}}/value.txt)
            add_test(NAME setting COMMAND ${{PROGRAM}})
        """

    workspace.commit({"value.txt": "42\n"})
    workspace.git("archive", "--output", "data.tar", "HEAD")
    archive = (workspace.project / "data.tar").read_bytes()
    base = workspace.commit({"CMakeLists.txt": list_file("true"), "data.tar": archive})
    workspace.commit({"CMakeLists.txt": list_file("false")})
    ran = workspace.deile("verify", "--json", "--base", base)
    assert (ran.code, counts(ran)) == (1, {"passed": 1, "failed": 1})


def test_a_project_with_no_tests_is_left_alone(workspace):
    workspace.commit({"CMakeLists.txt": HEADER + "# enable_testing()\n"})
    assert toolchains(workspace.deile("verify", "--json")) == []


def test_a_users_own_command_gets_a_report(workspace):
    workspace.configure({"pipeline.verify": ["cmake -B out && cd out && ctest"]})
    workspace.commit({"CMakeLists.txt": HEADER + "enable_testing()\n" + PASSING})
    assert counts(workspace.deile("verify", "--json")) == {"passed": 1}


def test_a_new_dependency_is_named(workspace):
    tests = HEADER + "enable_testing()\n" + PASSING
    base = workspace.commit({"CMakeLists.txt": tests})
    workspace.commit({"CMakeLists.txt": tests + "find_package(Added 1.2 QUIET)\n"})
    ran = workspace.deile("verify", "--base", base)
    assert ran.code == 1 and "Added 1.2" in ran.stdout


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (HEADER + "enable_testing()\nadd_test(NAME open\n", 'Function missing ending ")"'),
        (HEADER + "enable_testing()\nfind_package(Absent REQUIRED)\n", '"Absent"'),
        (HEADER.replace("3.16", "990.1") + "enable_testing()\n", "`cmake` 990.1 or later"),
    ],
    ids=["syntax", "library", "version"],
)
def test_what_is_wrong_with_the_base_is_named(workspace, text, message):
    workspace.commit({"CMakeLists.txt": text})
    ran = workspace.deile("verify")
    assert ran.code == 1 and message in ran.stdout + ran.stderr


@pytest.mark.soak
def test_a_new_test_that_is_listed_in_the_top_build_file_shows_the_bug(workspace):
    listed = "add_executable({0} tests/{0}.c larger.c)\nadd_test(NAME {0} COMMAND {0})\n"
    build = HEADER.replace("NONE", "C") + "enable_testing()\n" + listed.format("first")
    base = {path: text for path, text in TestCMake.project.items() if path.endswith(".c")}
    workspace.commit({**base, "CMakeLists.txt": build})
    workspace.git("switch", "--quiet", "--create", "fix")
    workspace.commit({**TestCMake.failing_test, **TestCMake.fix, "CMakeLists.txt": build + listed.format("second")})
    ran = workspace.deile("verify", "--json", "--bug", "--base", "main")

    assert ran.code == 0, ran.result["checks"]
