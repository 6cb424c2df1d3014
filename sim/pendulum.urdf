<?xml version="1.0"?>
<!-- 50 g on a light 25 cm rod that can turn full circle. -->
<robot name="pendulum">
  <material name="case"><color rgba="0.2 0.2 0.22 1"/></material>
  <material name="printed"><color rgba="0.95 0.55 0.15 1"/></material>

  <link name="servo">
    <visual>
      <origin xyz="0 0.016 0.008"/>
      <geometry><box size="0.020 0.026 0.034"/></geometry>
      <material name="case"/>
    </visual>
  </link>

  <joint name="pivot" type="continuous">
    <parent link="servo"/>
    <child link="rod"/>
    <origin xyz="0 0 0"/>
    <axis xyz="0 -1 0"/>
  </joint>

  <link name="rod">
    <inertial>
      <origin xyz="0 0 -0.25"/>
      <mass value="0.05"/>
      <inertia ixx="0" iyy="0" izz="0" ixy="0" ixz="0" iyz="0"/>
    </inertial>
    <visual>
      <origin xyz="0 0 -0.125"/>
      <geometry><box size="0.01 0.004 0.25"/></geometry>
      <material name="printed"/>
    </visual>
    <visual>
      <origin xyz="0 0 -0.25"/>
      <geometry><sphere radius="0.012"/></geometry>
      <material name="printed"/>
    </visual>
  </link>
</robot>
