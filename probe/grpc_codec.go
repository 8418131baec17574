package probe

import (
	"unicode/utf8"

	"google.golang.org/grpc/encoding"
	"google.golang.org/grpc/encoding/proto"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/mem"
	"google.golang.org/protobuf/encoding/protowire"
)

// servingReply is a HealthCheckResponse with the status SERVING, as servers encode it.
const servingReply = "\x08\x01"

// healthCodec handles the two messages of a check that passes, and gives all others to
// grpc-go's codec. That one first inspects each message type by reflection, which is
// slow for a process that makes a single check.
type healthCodec struct{}

// Name is empty, so that the content type is application/grpc with no suffix, like the kubelet's.
func (healthCodec) Name() string { return "" }

func (healthCodec) Marshal(message any) (mem.BufferSlice, error) {
	request, ok := message.(*healthpb.HealthCheckRequest)
	switch {
	case !ok || !utf8.ValidString(request.GetService()):
		return encoding.GetCodecV2(proto.Name).Marshal(message)
	case request.GetService() == "":
		return nil, nil
	}
	const serviceField = 1
	tag := protowire.AppendTag(nil, serviceField, protowire.BytesType)
	return mem.BufferSlice{mem.SliceBuffer(protowire.AppendString(tag, request.GetService()))}, nil
}

func (healthCodec) Unmarshal(data mem.BufferSlice, message any) error {
	reply, ok := message.(*healthpb.HealthCheckResponse)
	if ok && data.Len() == len(servingReply) && string(data.Materialize()) == servingReply {
		reply.Status = healthpb.HealthCheckResponse_SERVING
		return nil
	}
	return encoding.GetCodecV2(proto.Name).Unmarshal(data, message)
}
