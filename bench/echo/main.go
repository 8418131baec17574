// Echo is both ends of the benchmark of the path to a dependency.
//
//	echo serve ADDRESS
//	echo measure ADDRESS
//
// The second prints the median round trip in nanoseconds, and the bytes per second
// of a download and of an upload.
package main

import (
	"encoding/binary"
	"fmt"
	"io"
	"log"
	"net"
	"os"
	"slices"
	"time"
)

const (
	roundTrips = 2000
	bulkSize   = 512 << 20
)

// A request says how many bytes follow it, and how many the server must send back.
type request struct{ Up, Down int64 }

func main() {
	if len(os.Args) != 3 {
		log.Fatal("usage: echo serve|measure ADDRESS")
	}
	run := measure
	if os.Args[1] == "serve" {
		run = serve
	}
	if err := run(os.Args[2]); err != nil {
		log.Fatal(err)
	}
}

var buffer = make([]byte, 256<<10) // its content does not matter

// transfer reads or writes n bytes.
func transfer(move func([]byte) (int, error), n int64) error {
	for n > 0 {
		moved, err := move(buffer[:min(n, int64(len(buffer)))])
		if err != nil {
			return err
		}
		n -= int64(moved)
	}
	return nil
}

// serve serves one connection at a time.
func serve(address string) error {
	l, err := net.Listen("tcp", address)
	for err == nil {
		var conn net.Conn
		if conn, err = l.Accept(); err == nil {
			answer(conn)
		}
	}
	return err
}

func answer(conn io.ReadWriteCloser) {
	defer conn.Close()
	var r request
	for binary.Read(conn, binary.BigEndian, &r) == nil {
		if transfer(conn.Read, r.Up) != nil || transfer(conn.Write, r.Down) != nil {
			return
		}
	}
}

func measure(address string) error {
	conn, err := net.Dial("tcp", address)
	if err != nil {
		return err
	}
	defer conn.Close()
	requests := append(slices.Repeat([]request{{0, 1}}, roundTrips), request{0, bulkSize}, request{bulkSize, 1})
	took := make([]time.Duration, len(requests))
	for i, r := range requests {
		began := time.Now()
		if err = binary.Write(conn, binary.BigEndian, r); err == nil {
			err = transfer(conn.Write, r.Up)
		}
		if err == nil {
			err = transfer(conn.Read, r.Down)
		}
		if err != nil {
			return err
		}
		took[i] = time.Since(began)
	}
	slices.Sort(took[:roundTrips])
	fmt.Println(took[roundTrips/2].Nanoseconds(), bulkSize/took[roundTrips].Seconds(), bulkSize/took[roundTrips+1].Seconds())
	return nil
}
