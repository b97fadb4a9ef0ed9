"""What MCP hosts require of the tool list, the arguments, the prompt and the resources."""

import json
import re
from pathlib import Path

import pytest
from mcp import MCPError

from support.serving import connect_client
from tissue_server.instructions import SERVER_INSTRUCTIONS
from tissue_server.server import TissueServer
from tissue_tools.commands import fit_density_model

REQUIRED_ARGUMENTS = {
    "source",
    "model",
    "replicates",
    "job_id",
    "runs",
    "cohort",
    "effect",
}


def test_the_two_modes_negotiate_different_versions(host, mode):
    assert (host.client.protocol_version >= "2026") == (mode == "auto")


def test_input_schemas_are_flat_plain_and_described(host):
    tools = host.call_method("list_tools").tools
    for tool in tools:
        schema = tool.input_schema
        assert not any(
            token in json.dumps(schema) for token in ("$ref", "anyOf", "oneOf", "allOf", "prefixItems")
        )
        assert schema["additionalProperties"] is False
        assert all(field["type"] and field["description"] for field in schema["properties"].values())
        assert set(schema.get("required", [])) <= REQUIRED_ARGUMENTS
        assert tool.output_schema["type"] == "object"
        assert not {"anyOf", "$schema"} & tool.output_schema.keys()
        assert 0 < len(tool.description.encode()) < 2048
        assert "  " not in tool.description
        assert tool.annotations.destructive_hint is tool.annotations.open_world_hint is False
    read_only = {tool.name for tool in tools if tool.annotations.read_only_hint}
    assert read_only == {"inspect_cells", "list_workspace", "get_job"}


def test_the_tools_fit_an_agents_budget_and_the_instructions_name_each(host):
    tools = {tool.name: tool for tool in host.call_method("list_tools").tools}
    assert sum(len(tool.description) + len(json.dumps(tool.input_schema)) for tool in tools.values()) < 30_000
    assert [name for name in tools if name not in SERVER_INSTRUCTIONS] == []
    assert len(SERVER_INSTRUCTIONS.encode()) < 2048
    fields = [
        (tool.name, *field) for tool in tools.values() for field in tool.input_schema["properties"].items()
    ]
    valid_references = {(name, f"As for {tool.split('_')[0]}") for tool, name, _ in fields}
    references = {
        (name, field["description"]) for _, name, field in fields if field["description"].startswith("As for")
    }
    assert references and references <= valid_references
    assert all(len(field["description"]) > 15 for tool, _, field in fields if tool == "fit_density_model")


def test_no_schema_has_a_number_beyond_32_bits(host):
    schemas = json.dumps(
        [[tool.input_schema, tool.output_schema] for tool in host.call_method("list_tools").tools]
    )
    assert max(map(float, re.findall(r'": -?(\d[\d.e+]*)', schemas))) < 2**31


def test_a_large_stored_seed_still_reproduces_its_ensemble(host, model):
    seed, request = 2**63 - 1, {"model": model["model_id"], "n": 1, "refine": False}
    generation = host.call("generate_replicates", **request, seed=seed)
    assert generation["seed"] == seed
    # As text, a seed keeps its last digits in a host that has only floats.
    assert (
        host.call("generate_replicates", **request, seed=str(seed))["ensemble_id"]
        == generation["ensemble_id"]
    )
    assert host.call("generate_replicates", **request)["seed"] < 2**31


def test_a_result_refers_to_its_picture_files(host, model):
    assert "files in `pictures`" in model["next_step"]
    assert Path(model["pictures"][0]).is_file()
    assert "pictures" not in host.call("list_workspace")["next_step"]


def test_the_instructions_fit_and_warn_against_testing_with_replicates(host):
    assert len(host.client.instructions.encode()) < 2048
    assert "never significance" in host.client.instructions


def test_the_prompt_names_the_file_and_only_tools_that_exist(host):
    [prompt] = host.call_method("list_prompts").prompts
    [message] = host.call_method("get_prompt", prompt.name, {"source": "/data/p05.csv"}).messages
    text = message.content.text
    assert prompt.name == "replicate_tissue"
    assert "/data/p05.csv" in text
    tool_names = {token for token in text.split() if "_" in token}
    assert len(tool_names) == 4
    assert tool_names <= {tool.name for tool in host.call_method("list_tools").tools}


@pytest.mark.parametrize(
    ("tool", "arguments", "expected"),
    [
        ("fit_density_model", {"source": "example", "um_per_unt": 1}, "Did you mean 'um_per_unit'?"),
        ("generate_replicates", {"model_id": "x"}, "Did you mean 'model'?"),
        ("generate_replicates", {"model": "x", "n_replicates": 3}, "Did you mean 'n'?"),
        ("get_job", {"jobid": "x"}, "Did you mean 'job_id'?"),
        ("fit_density_model", {}, "source: Field required"),
        ("generate_replicates", {"model": "x", "n": True}, "n: true or false"),
        ("generate_replicates", {"model": "x", "n": -3}, "Received -3."),
        ("generate_replicates", {"model": "x", "thickness": "nan"}, "thickness: Input should be a finite"),
        ("generate_replicates", {"model": "x", "layout": "grid"}, "'copy', 'uniform' or 'random'"),
        ("generate_replicates", {"model": "x", "type_counts": "CD8=3"}, "not JSON"),
        ("generate_replicates", {"model": "model-000000000000"}, "list_workspace"),
        ("export_replicates", {"replicates": "ensemble-000000000000"}, "list_workspace"),
        ("generate_replicates", {"model": "ensemble-000000000000"}, "no id of the kind"),
        ("generate_replicates", {"model": "example"}, "fit_density_model"),
        ("get_job", {"job_id": "job-0"}, "repeat the call with its seed"),
        ("inspect_cells", {"source": "/mnt/user-data/uploads/cells.csv"}, "on their own computer"),
        ("inspect_cells", {"source": ""}, "source: Field required"),
        ("inspect_cells", {"source": "cells.csv\n"}, "not a path"),
        ("inspect_cells", {"source": ["a.csv"]}, "source: Input should be a valid string. (Full path"),
        ("inspect_cells", {"source": "example", "mask": [0, 0, 9, 9]}, "'x0,y0,x1,y1'"),
        ("inspect_cells", {"source": "example", "type_map": {"T": ["Treg"]}}, '{"CD8 T": "T"'),
        ("inspect_cells", {"source": "x" * 5000}, "path"),
    ],
)
def test_an_invalid_call_gets_an_error_with_a_remedy(host, tool, arguments, expected):
    assert expected in host.get_error_message(tool, **arguments)


def test_an_unknown_tool_is_a_protocol_error_with_a_suggestion(host):
    with pytest.raises(MCPError, match="Did you mean 'generate_replicates'") as error:
        host.wait_for_reply("generate_replicate")
    assert error.value.code == -32602


def test_no_change_notification_is_advertised(host):
    capabilities = host.client.server_capabilities
    assert not capabilities.resources.subscribe
    assert not any(
        capability.list_changed
        for capability in (capabilities.resources, capabilities.tools, capabilities.prompts)
    )


def test_stringified_and_blank_arguments_are_accepted(host):
    inspection = host.call(
        "inspect_cells", source="example", drop_types='["Stroma"]', um_per_unit="1", region=None
    )
    assert "Tumor" in inspection["type_counts"]
    assert "Stroma" not in inspection["type_counts"]
    assert host.call("inspect_cells", source="example", region="", type_map="", um_per_unit="")["ready"]


def test_an_unexpected_error_is_reported_without_its_text(workspace, source, mode, monkeypatch):
    monkeypatch.setattr(fit_density_model, "fit_region", lambda *args, **kwargs: int("patient 17"))
    with connect_client(TissueServer(workspace), mode) as host:
        reply = host.wait_for_reply("fit_density_model", source=source)
        assert reply.is_error
        assert "ValueError" in reply.content[0].text
        assert "patient" not in reply.content[0].text
        assert host.call("inspect_cells", source=source)["ready"]


def test_models_and_ensembles_are_resources(host, model, ensemble):
    def read_resource(uri):
        return host.call_method("read_resource", uri).contents[0].text

    model_uri = f"tissue://models/{model['model_id']}"
    ensemble_uri = f"tissue://ensembles/{ensemble['ensemble_id']}"
    resources = host.call_method("list_resources", cache_mode="bypass").resources
    assert {model_uri, ensemble_uri} <= {str(resource.uri) for resource in resources}
    metadata = json.loads(read_resource(model_uri))
    assert metadata["n_cells"] == model["n_cells"]
    assert not {"xy", "z", "types", "radius", "window"} & metadata.keys()
    assert json.loads(read_resource(ensemble_uri))["directory"] == ensemble["directory"]
    assert read_resource(f"{ensemble_uri}/3") == Path(ensemble["directory"], "replicate_003.csv").read_text()
    with pytest.raises(MCPError, match="replicates 0 to 3"):
        read_resource(f"{ensemble_uri}/4")
    with pytest.raises(MCPError, match="not a model_id"):
        read_resource("tissue://models/example")
