package cli

import (
	"bufio"
	"context"
	"io"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/rp-dag/rp-dag/cmd/internal/term"
)

// An input is a file that a command reads.
type input struct {
	io.ReadCloser
	name string
	// size is -1 for a pipe or a terminal.
	size int64
}

// openInput opens a file, or standard input for "-". A read that waits for a pipe or a terminal
// fails when ctx ends.
func openInput(ctx context.Context, path string) (_ input, err error) {
	file, name := os.Stdin, "standard input"
	if path != "-" {
		if file, err = os.Open(path); err != nil {
			return input{}, usageErrorf("%v", err)
		}
		name = path
	}
	if info, err := file.Stat(); err == nil && info.Mode().IsRegular() {
		return input{file, name, info.Size()}, nil
	}
	reader, writer := io.Pipe()
	context.AfterFunc(ctx, func() { writer.CloseWithError(ctx.Err()) })
	go func() {
		_, err := io.Copy(writer, file)
		writer.CloseWithError(err)
		_ = file.Close()
	}()
	return input{reader, name, -1}, nil
}

// confirm asks the person at the terminal. Without a terminal the answer is no.
func confirm(cmd *cobra.Command, question string) bool {
	if !term.IsTerminal(os.Stdin) {
		return false
	}
	keyboard, err := openInput(cmd.Context(), "-")
	if err != nil {
		return false
	}
	defer func() { _ = keyboard.Close() }()
	cmd.PrintErrf("%s [y/N] ", question)
	line, err := bufio.NewReader(keyboard).ReadString('\n')
	if err != nil {
		cmd.PrintErrln()
		return false
	}
	answer := strings.ToLower(strings.TrimSpace(line))
	return answer == "y" || answer == "yes"
}
