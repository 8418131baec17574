package traffic

import (
	"context"
	"encoding/binary"
	"fmt"
	"net"
	"strings"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	_ "google.golang.org/grpc/health/grpc_health_v1" // so that its messages are known without reflection
	"google.golang.org/grpc/metadata"
	reflection "google.golang.org/grpc/reflection/grpc_reflection_v1"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protodesc"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"
	"google.golang.org/protobuf/types/descriptorpb"
	"google.golang.org/protobuf/types/dynamicpb"

	"github.com/sonde/sonde/internal/text"
)

// grpcBody returns the request's message in gRPC's framing. The message is empty if the
// request has no body, or if nothing describes the method.
func (c *client) grpcBody(ctx context.Context, spoken protocol, r Request) (framed []byte, err error) {
	port, key := c.group.port, r.GRPC+string(r.Body)
	err = port.learn(ctx, func() (err error) {
		message, known := port.messages[key]
		if !known && r.Body != "" {
			if message, err = c.encode(ctx, spoken, r); err != nil {
				return err
			}
			port.messages[key] = message
		}
		framed = append(binary.BigEndian.AppendUint32([]byte{0}, uint32(len(message))), message...)
		return nil
	})
	return framed, err
}

func (c *client) encode(ctx context.Context, spoken protocol, r Request) ([]byte, error) {
	name := protoreflect.FullName(strings.Replace(r.GRPC, "/", ".", 1))
	found, err := protoregistry.GlobalFiles.FindDescriptorByName(name)
	if err != nil {
		files, err := c.reflect(ctx, spoken, r, name.Parent())
		if status.Code(err) == codes.Unavailable {
			return nil, dialError{err}
		}
		found, _ = files.FindDescriptorByName(name) // the call itself then shows what the server lacks
	}
	method, ok := found.(protoreflect.MethodDescriptor)
	if !ok {
		return nil, nil
	}
	message := dynamicpb.NewMessage(method.Input())
	if protojson.Unmarshal([]byte(r.Body), message) != nil { // its error would quote the body
		var fields []string
		for i := range method.Input().Fields().Len() {
			fields = append(fields, method.Input().Fields().Get(i).JSONName())
		}
		return nil, ownError{text.Hint(fmt.Errorf("the body of %s is not the JSON of a %s", r.GRPC,
			method.Input().FullName()),
			"that message has the fields %s", text.List(fields))}
	}
	return proto.Marshal(message)
}

// reflect asks the server for the files that describe a service.
func (c *client) reflect(
	ctx context.Context, spoken protocol, r Request, service protoreflect.FullName,
) (*protoregistry.Files, error) {
	security := insecure.NewCredentials()
	if spoken == grpcOverTLS {
		security = credentials.NewTLS(unverifiedTLS())
	}
	conn, err := grpc.NewClient("passthrough:///"+c.all.address(c.group.port), grpc.WithTransportCredentials(security),
		grpc.WithContextDialer(func(ctx context.Context, address string) (net.Conn,
			error) {
			return c.all.dial(ctx, "tcp", address)
		}))
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	for name, values := range c.header(r) {
		if name != "Host" {
			ctx = metadata.AppendToOutgoingContext(ctx, name, values[0])
		}
	}
	var answer reflection.ServerReflectionResponse
	for _, version := range []string{"v1", "v1alpha"} { // their messages are the same
		var stream grpc.ClientStream
		stream, err = conn.NewStream(ctx, &grpc.StreamDesc{ClientStreams: true, ServerStreams: true},
			"/grpc.reflection."+version+".ServerReflection/ServerReflectionInfo")
		if err == nil {
			// If this fails, the next call has the reason.
			_ = stream.SendMsg(&reflection.ServerReflectionRequest{
				MessageRequest: &reflection.ServerReflectionRequest_FileContainingSymbol{FileContainingSymbol: string(service)},
			})
			err = stream.RecvMsg(&answer)
		}
		if status.Code(err) != codes.Unimplemented {
			break
		}
	}
	set := &descriptorpb.FileDescriptorSet{}
	for _, encoded := range answer.GetFileDescriptorResponse().GetFileDescriptorProto() {
		if file := new(descriptorpb.FileDescriptorProto); proto.Unmarshal(encoded, file) == nil {
			set.File = append(set.File, file)
		}
	}
	// Some servers leave out the files that a file imports.
	files, _ := protodesc.FileOptions{AllowUnresolvable: true}.NewFiles(set)
	return files, err
}
