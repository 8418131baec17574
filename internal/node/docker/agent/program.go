package agent

import (
	"bytes"
	"debug/elf"
	_ "embed"
	"encoding/binary"
	"encoding/hex"
	"fmt"
	"strings"
)

// The agent's memory. Addresses are aligned for the largest pages that arm64 has.
const (
	pageSize       = 64 << 10
	codeAddress    = 0x400000
	requestAddress = 0x800000
	bufferAddress  = requestAddress + pageSize
	bufferSize     = 64 << 10
)

var (
	//go:embed asm/amd64.hex
	amd64Code string
	//go:embed asm/arm64.hex
	arm64Code string
)

// An Arch is a processor that the agent runs on.
type Arch struct {
	machine elf.Machine
	code    string
	numbers [syscallCount]int64
}

// ArchNamed returns the architecture with that name in Go.
func ArchNamed(name string) (*Arch, error) {
	switch name {
	case "amd64":
		return &Arch{elf.EM_X86_64, amd64Code, amd64Numbers}, nil
	case "arm64":
		return &Arch{elf.EM_AARCH64, arm64Code, arm64Numbers}, nil
	}
	return nil, fmt.Errorf("only amd64 and arm64 are supported, not %s", name)
}

// Program returns the agent as a static executable.
func (a *Arch) Program() []byte {
	type headers struct {
		file       elf.Header64
		code, data elf.Prog64
	}
	code, _ := hex.DecodeString(strings.Join(strings.Fields(a.code), "")) // a test holds it to its source
	start := uint64(binary.Size(headers{}))
	size := start + uint64(len(code))
	fileHeaderSize := binary.Size(elf.Header64{})

	var program bytes.Buffer
	_ = binary.Write(&program, binary.LittleEndian, headers{ // a Buffer does not fail
		file: elf.Header64{
			Ident:   [elf.EI_NIDENT]byte{0x7f, 'E', 'L', 'F', byte(elf.ELFCLASS64), byte(elf.ELFDATA2LSB), byte(elf.EV_CURRENT)},
			Type:    uint16(elf.ET_EXEC),
			Machine: uint16(a.machine),
			Version: uint32(elf.EV_CURRENT),
			Entry:   codeAddress + start,
			Ehsize:  uint16(fileHeaderSize),
			Phoff:   uint64(fileHeaderSize), Phentsize: uint16(binary.Size(elf.Prog64{})), Phnum: 2,
		},
		code: elf.Prog64{
			Type: uint32(elf.PT_LOAD), Flags: uint32(elf.PF_R | elf.PF_X), Align: pageSize,
			Vaddr: codeAddress, Filesz: size, Memsz: size,
		},
		data: elf.Prog64{
			Type: uint32(elf.PT_LOAD), Flags: uint32(elf.PF_R | elf.PF_W), Align: pageSize,
			Vaddr: requestAddress, Memsz: bufferAddress + bufferSize - requestAddress,
		},
	})
	program.Write(code)
	return program.Bytes()
}
