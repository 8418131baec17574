package main

import (
	"bufio"
	"context"
	"fmt"
	"net"
	"net/http"
	"time"
)

// askRedis returns a handler that answers with the reply to one command.
func askRedis(address, command string) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		reply, err := redisReply(r.Context(), address, command)
		if err != nil || reply[0] == '-' {
			http.Error(w, "the store does not answer", http.StatusServiceUnavailable)
			return
		}
		fmt.Fprint(w, reply[1:])
	}
}

func redisReply(ctx context.Context, address, command string) (string, error) {
	dialer := net.Dialer{Deadline: time.Now().Add(storeTimeout)}
	conn, err := dialer.DialContext(ctx, "tcp", address)
	if err != nil {
		return "", err
	}
	defer conn.Close()
	if err := conn.SetDeadline(dialer.Deadline); err != nil {
		return "", err
	}
	if _, err := fmt.Fprint(conn, command, "\r\n"); err != nil {
		return "", err
	}
	return bufio.NewReader(conn).ReadString('\n')
}
