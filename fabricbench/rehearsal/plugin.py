"""Pulumi's provider protocol, as far as the two stand-in providers need it."""

import json
import signal
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import grpc
from google.protobuf import any_pb2, empty_pb2, json_format, struct_pb2
from pulumi.runtime import proto, rpc
from pulumi.runtime.proto import provider_pb2_grpc, status_pb2

from fabricbench.replacement import SUBNET, replaces, widens
from fabricbench.trees import leaves

Props = dict[str, Any]
UNKNOWN = rpc.UNKNOWN


class RefusedError(Exception):
    """What the real service is documented to refuse."""


class HalfMadeError(Exception):
    """The resource exists, and did not become usable."""

    def __init__(self, message: str, id_: str, inputs: Props) -> None:
        super().__init__(message)
        self.id, self.inputs = id_, inputs


def _props(struct: struct_pb2.Struct) -> Props:
    props: Props = _plain(json_format.MessageToDict(struct))
    return props


def _plain(value: Any) -> Any:
    """Pulumi's protocol has only floats, and a null in it means that a value is not set."""
    if rpc.is_rpc_secret(value):
        return _plain(value["value"])
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items() if item is not None}
    if isinstance(value, list):
        return [_plain(item) for item in value]
    return int(value) if isinstance(value, float) and value.is_integer() else value


def _struct(props: Props) -> struct_pb2.Struct:
    return json_format.ParseDict(props, struct_pb2.Struct())


def _type(request: Any) -> str:
    return str(request.urn.split("::")[2].rpartition("$")[2])


def _answering(method: Callable[[Any, Any], Any]) -> Callable[[Any, Any, Any], Any]:
    def call(self: Any, request: Any, context: Any) -> Any:
        try:
            return method(self, request)
        except HalfMadeError as error:
            state, detail = _struct(error.inputs), any_pb2.Any()
            detail.Pack(
                proto.ErrorResourceInitFailed(id=error.id, properties=state, inputs=state, reasons=[str(error)])
            )
            status = status_pb2.Status(code=grpc.StatusCode.UNKNOWN.value[0], message=str(error), details=[detail])
            context.set_trailing_metadata([("grpc-status-details-bin", status.SerializeToString())])
            context.abort(grpc.StatusCode.UNKNOWN, str(error))
        except Exception as error:
            context.abort(grpc.StatusCode.UNKNOWN, str(error) or repr(error))

    return call


class Plugin(provider_pb2_grpc.ResourceProviderServicer):
    config: Props

    def put(self, type_: str, name: str, inputs: Props, id_: str | None) -> tuple[str, Props]:
        """Creates, or with an id updates. Returns the id and what the service filled in."""
        raise NotImplementedError

    def preview(self, type_: str, inputs: Props, state: Props | None) -> Props:
        """What `put` would fill in, as far as that can be known. There is a state unless it is a create."""
        raise NotImplementedError

    def remove(self, type_: str, id_: str, state: Props) -> None:
        raise NotImplementedError

    def read(self, id_: str, inputs: Props) -> Props | None:
        """The inputs with the values that they have now, or None if the resource is gone."""
        raise NotImplementedError

    def auto_name(self, type_: str, name: str) -> str | None:
        """For a new resource whose inputs have none."""
        return None

    def invoke(self, token: str, arguments: Props) -> Props:
        raise RefusedError(f"unknown function {token}")

    def serve(self) -> None:
        # Pulumi ends its plugins itself, once they have finished what they began.
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        server = grpc.server(ThreadPoolExecutor(64))
        provider_pb2_grpc.add_ResourceProviderServicer_to_server(self, server)
        print(server.add_insecure_port("127.0.0.1:0"), flush=True)
        server.start()
        server.wait_for_termination()

    @_answering
    def GetPluginInfo(self, request: Any) -> Any:
        return proto.PluginInfo()

    @_answering
    def Configure(self, request: Any) -> Any:
        self.config = _props(request.args)
        return proto.ConfigureResponse(supportsPreview=True)

    @_answering
    def Check(self, request: Any) -> Any:
        if "name" not in request.news and (name := self.auto_name(_type(request), request.urn.rpartition("::")[2])):
            request.news["name"] = _props(request.olds).get("name", name)
        return proto.CheckResponse(inputs=request.news)

    CheckConfig = Check  # type: ignore[assignment]

    @_answering
    def Diff(self, request: Any) -> Any:
        olds, news = dict(leaves(_props(request.old_inputs))), dict(leaves(_props(request.news)))
        detailed, forcing = {}, set[str]()
        for path in (each for each in {*olds, *news} if olds.get(each) != news.get(each)):
            kind = "ADD" if path not in olds else "DELETE" if path not in news else "UPDATE"
            dotted = ".".join(part for part in path if isinstance(part, str))
            widened = (_type(request), dotted) == (SUBNET, "ipCidrRange") and widens(olds[path], news[path])
            if replaces(_type(request), dotted) and not widened:
                kind += "_REPLACE"
                forcing.add(dotted)
            difference = proto.PropertyDiff(kind=proto.PropertyDiff.Kind.Value(kind), inputDiff=True)
            detailed["".join(f"[{json.dumps(part)}]" for part in path)] = difference
        return proto.DiffResponse(
            changes=proto.DiffResponse.DIFF_SOME if detailed else proto.DiffResponse.DIFF_NONE,
            replaces=sorted(forcing),
            detailedDiff=detailed,
            hasDetailedDiff=True,
            # Both real providers delete first when the name is explicit and stays.
            deleteBeforeReplace=bool(forcing) and not {"name", "metadata.name"} & forcing,
        )

    DiffConfig = Diff  # type: ignore[assignment]

    @_answering
    def Create(self, request: Any) -> Any:
        inputs = _props(request.properties)
        if request.preview:
            return proto.CreateResponse(properties=_struct(inputs | self.preview(_type(request), inputs, None)))
        id_, filled_in = self.put(_type(request), request.urn.rpartition("::")[2], inputs, None)
        return proto.CreateResponse(id=id_, properties=_struct(inputs | filled_in))

    @_answering
    def Update(self, request: Any) -> Any:
        inputs = _props(request.news)
        if request.preview:
            filled_in = self.preview(_type(request), inputs, _props(request.olds))
        else:
            _, filled_in = self.put(_type(request), request.urn.rpartition("::")[2], inputs, request.id)
        return proto.UpdateResponse(properties=_struct(inputs | filled_in))

    @_answering
    def Read(self, request: Any) -> Any:
        if (inputs := self.read(request.id, _props(request.inputs))) is None:
            return proto.ReadResponse()
        return proto.ReadResponse(id=request.id, properties=request.properties, inputs=_struct(inputs))

    @_answering
    def Delete(self, request: Any) -> Any:
        self.remove(_type(request), request.id, _props(request.properties))
        return empty_pb2.Empty()

    @_answering
    def Invoke(self, request: Any) -> Any:
        return proto.InvokeResponse(**{"return": _struct(self.invoke(request.tok, _props(request.args)))})  # type: ignore[arg-type]

    @_answering
    def Cancel(self, request: Any) -> Any:
        return empty_pb2.Empty()
