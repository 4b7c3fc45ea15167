# An ExUnit formatter that writes a line for each event. Its fields are in Base64, with tabs between them.
defmodule DeileFormatter do
  use GenServer

  def init(_options), do: {:ok, System.get_env("EXUNIT_REPORT")}

  def handle_cast({:suite_started, _options}, report), do: write(report, ["started"])
  def handle_cast({:test_finished, %{state: {:excluded, _reason}}}, report), do: {:noreply, report}

  def handle_cast({:test_finished, test}, report) do
    {outcome, output} = outcome(test)
    write(report, [outcome, inspect(test.module), to_string(test.name), test.tags.file, output])
  end

  def handle_cast(event, report) when elem(event, 0) == :suite_finished, do: write(report, ["finished"])
  def handle_cast(_event, report), do: {:noreply, report}

  defp outcome(%{state: nil}), do: {"passed", ""}
  defp outcome(%{state: {:skipped, reason}}), do: {"skipped", to_string(reason)}

  # A call to a missing function compiles in Elixir. It is an error, as it would be in other languages.
  defp outcome(%{state: {:failed, failures}} = test) do
    missing_name? = Enum.any?(failures, &missing_name?(&1, test.module))
    output = ExUnit.Formatter.format_test_failure(test, failures, 1, 120, &plain/2)
    {if(missing_name?, do: "error", else: "failed"), output}
  end

  defp outcome(%{state: {:invalid, %{state: {:failed, failures}} = module}}) do
    {"error", ExUnit.Formatter.format_test_all_failure(module, failures, 1, 120, &plain/2)}
  end

  defp outcome(%{state: state}), do: {"error", inspect(state)}

  defp missing_name?({:error, %UndefinedFunctionError{}, [_, {module, _, _, _} | _]}, module), do: true
  defp missing_name?(_failure, _module), do: false

  defp plain(:diff_enabled?, _default), do: false
  defp plain(_kind, text), do: text

  defp write(report, fields) do
    File.write!(report, [Enum.map_join(fields, "\t", &Base.encode64/1), "\n"], [:append])
    {:noreply, report}
  end
end
