from pathlib import Path

Path("docs/old").mkdir(parents=True)
Path("docs/intro.txt").write_bytes(b"Welcome\r\n\r\nRead on.\r\n")
Path("docs/mixed.txt").write_bytes(b"one\ntwo\r\nthree")
Path("docs/old/build output.txt").write_bytes(b"copying 10%\rcopying 100%\r\ndone\r\n")
Path("docs/start.bat").write_bytes(b"@echo off\r\nserver.exe\r\n")
