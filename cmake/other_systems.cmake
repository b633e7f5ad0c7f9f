# pip comes here when no wheel suits the machine, so this is where its user is told the way.
cmake_host_system_information(RESULT processor QUERY OS_PLATFORM)
if(CMAKE_HOST_WIN32)
  message(FATAL_ERROR "vramcast runs on Linux, which Windows has as WSL2. It needs no GPU there:\n"
    "  wsl --install -d Ubuntu\n"
    "  wsl sudo apt-get update\n"
    "  wsl sudo apt-get install -y python3-venv\n"
    "  wsl bash -c \"python3 -m venv ~/vramcast && ~/vramcast/bin/pip install torch vramcast\"\n")
elseif(NOT CMAKE_HOST_SYSTEM_NAME STREQUAL "Linux" OR NOT processor STREQUAL "x86_64")
  message(FATAL_ERROR "vramcast runs on x86-64 Linux, and needs no GPU. In a clone, with a wheel "
    "in dist/, these build a container and trace train.py in it:\n"
    "  docker build --platform linux/amd64 -t vramcast -f packaging/Dockerfile dist\n"
    "  docker run --rm -it --platform linux/amd64 -v \"$PWD\":/project vramcast trace run train.py\n"
    "On an Arm processor, that takes a whole virtual machine, since Rosetta and QEMU's user mode "
    "lack ptrace and seccomp. For Docker on a Mac, first run:\n"
    "  colima start --arch x86_64 --memory 8\n")
endif()
